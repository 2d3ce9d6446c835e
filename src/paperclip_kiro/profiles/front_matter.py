"""A Markdown profile: YAML front matter, then the prompt."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from ..contract.errors import profile_error
from ..contract.loose import Json
from ..files import MOST_SETTINGS_CHARS, MOST_VALUES

_OPENING = re.compile(r"\s*---[ \t]*\n")
_CLOSING = re.compile(r"^---[ \t]*$", re.M)
_DEEPEST = 50
_CHARS_PER_VALUE = 200
_REMEDY = 'Correct it, with quotes around values such as "*" and "@server", or use a JSON profile.'


class _Loader(yaml.CSafeLoader):
    """Refuses what would silently replace a restriction."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        """To Kiro, `12:30` is text. To this library it is a number in base 60, and a long one takes minutes."""
        return node.value if ":" in node.value else yaml.SafeLoader.yaml_constructors[node.tag](self, node)


for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_number)


def split_front_matter(text: str, path: Path) -> tuple[Json | None, str]:
    """The fields, or None if there is no front matter, and the body."""
    opening = _OPENING.match(text)
    if not opening:
        return None, text
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise profile_error(f"The front matter of {path} is never closed", "End it with a line of ---.")
    try:
        matter = text[opening.end() : closing.start()]
        _limit_size(matter, path)
        fields = yaml.load(matter, _Loader) or {}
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


def _limit_size(matter: str, path: Path) -> None:
    """Counts the values before any is built. An alias counts as all that it stands for, and a long text as many."""
    if len(matter) > MOST_SETTINGS_CHARS:
        cause = f"The front matter of {path} has more than {MOST_SETTINGS_CHARS:,} characters"
        raise profile_error(cause, "Shorten it. A long prompt belongs below it.")
    values = 0
    size_of: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(matter, _Loader):
        if isinstance(event, yaml.AliasEvent):
            values += size_of.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            size_of[event.anchor] = 1 + len(event.value) // _CHARS_PER_VALUE
            values += size_of[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = opened.pop()
            size_of[anchor] = values - values_before
        if values > MOST_VALUES or len(opened) > _DEEPEST:
            raise profile_error(
                f"The front matter of {path} holds more than {MOST_VALUES:,} values, or {_DEEPEST} levels",
                "Shorten it.",
            )
