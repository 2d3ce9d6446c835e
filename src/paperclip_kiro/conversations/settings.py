"""The four settings that a session is given once, and keeps."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..contract.reports import ModelInfo
from .problems import DOCTOR, Code, RefusedError
from .records import Settings


def refuse_missing(given: Mapping[str, object]) -> None:
    if missing := [name for name in Settings.model_fields if name not in given]:
        raise RefusedError(Code.SETTINGS_REQUIRED, f"This session is new, so it also needs {', '.join(missing)}.")


def refuse_changes(settings: Settings, given: Mapping[str, object]) -> None:
    if changed := [name for name, value in given.items() if value != getattr(settings, name)]:
        raise RefusedError(
            Code.SETTINGS_IMMUTABLE,
            f"A session keeps its {', '.join(changed)}. Send only session and message, or use a new name.",
        )


def resolve_workspace(given: str) -> Path:
    try:
        path = Path(given).expanduser()
        if path.is_absolute() and path.is_dir():
            return Path(os.path.realpath(path).encode().decode())  # Only UTF-8 can be stored.
    except (OSError, RuntimeError, ValueError):
        pass
    raise RefusedError(Code.INVALID_WORKSPACE, "workspace must be the absolute path of a folder that exists.")


def resolve_model(wanted: str, catalogue: Sequence[ModelInfo]) -> str:
    ids = [model.id for model in catalogue]
    if wanted in ids:
        return wanted
    # The stand-in list cannot show that a suffix is unique, or that an id is unknown.
    if not all(model.live for model in catalogue):
        raise RefusedError(Code.MODELS_UNAVAILABLE, f"Kiro did not list its models. {DOCTOR}")
    match [name for name in ids if name.endswith(wanted)]:
        case [only]:
            return only
        case []:
            raise RefusedError(Code.UNKNOWN_MODEL, f"Use one of: {', '.join(ids)}.")
        case several:
            raise RefusedError(Code.AMBIGUOUS_MODEL, f"Say which of these you mean: {', '.join(several)}.")
