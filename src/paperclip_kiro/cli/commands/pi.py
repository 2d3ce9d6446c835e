"""Kiro as a provider inside pi."""

import typer

from .options import AsJson

app = typer.Typer()
_pi = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(_pi, name="pi", help="Use Kiro as a model provider inside the pi coding agent.")


@_pi.command()
def install(as_json: AsJson = False) -> None:
    """Write the extension into pi's agent folder, or upgrade it.

    PI_CODING_AGENT_DIR names the folder. Default: ~/.pi/agent.
    """
    from .. import pi

    pi.install(as_json=as_json)


@_pi.command()
def uninstall(as_json: AsJson = False) -> None:
    """Remove the extension. Its settings and the ledger stay."""
    from .. import pi

    pi.uninstall(as_json=as_json)
