"""What a bug report needs."""

import typer

app = typer.Typer()
