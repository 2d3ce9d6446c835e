"""Waking the tasks that a failure has stopped."""

import typer

app = typer.Typer()
