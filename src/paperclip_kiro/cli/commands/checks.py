"""Asking Kiro, at no cost."""

import typer

from .options import AsJson, Config

app = typer.Typer()


@app.command()
def doctor(config: Config = None, as_json: AsJson = False) -> None:
    """Check that an agent could run. Spends no credits."""
    from .. import checks

    checks.doctor(config, as_json=as_json)


@app.command()
def models(config: Config = None, as_json: AsJson = False) -> None:
    """List Kiro's models and their credit multipliers."""
    from .. import checks

    checks.models(config, as_json=as_json)
