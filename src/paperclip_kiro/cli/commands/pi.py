"""Kiro as a provider inside pi."""

import typer

app = typer.Typer()
