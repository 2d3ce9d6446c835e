"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="An agent's configuration, as JSON.")]
Url = Annotated[str | None, typer.Option(help="The server. Default: $PAPERCLIP_API_URL or http://127.0.0.1:3100.")]
