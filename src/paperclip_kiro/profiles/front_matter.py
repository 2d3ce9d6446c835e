"""A Markdown profile: YAML front matter, then the prompt."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from ..contract.errors import profile_error
from ..contract.loose import Json

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.M)
_REMEDY = 'Correct it, with quotes around values such as "*" and "@server", or use a JSON profile.'


class _Loader(yaml.SafeLoader):
    """Refuses what would silently replace a restriction, or expand without bound."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def split_front_matter(text: str, path: Path) -> tuple[Json | None, str]:
    """The fields, or None if there is no front matter, and the body."""
    opening = _OPENING.match(text)
    if not opening:
        return None, text
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise profile_error(f"The front matter of {path} is never closed", "End it with a line of ---.")
    try:
        fields = yaml.load(text[opening.end() : closing.start()], _Loader) or {}
        # YAML has dates and sets; a profile is JSON.
        fields = json.loads(json.dumps(fields, default=str, allow_nan=False))
    except yaml.MarkedYAMLError as error:
        line = opening[0].count("\n") + 1 + (error.problem_mark.line if error.problem_mark else 0)
        raise profile_error(f"{path} is not valid YAML at line {line}: {error.problem}", _REMEDY) from None
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise profile_error(f"The front matter of {path} is not valid YAML: {error}", _REMEDY) from None
    if not isinstance(fields, dict):
        raise profile_error(f"The front matter of {path} is not a list of fields", _REMEDY)
    return fields, text[closing.end() :]
