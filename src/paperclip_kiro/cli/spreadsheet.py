"""CSV that a spreadsheet opens with text as text."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Sequence

from ..contract.loose import Json
from ..transcript.redaction import printable

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Quotes do not stop a spreadsheet from taking a cell as a formula, a number, a date or a truth value.
_NOT_TAKEN_AS_TEXT = re.compile(rf"\s*([=+\-@'].*|[$(.]*\d[\d\s.,:/%)e+-]*|{_MONTH}[ /-]?\d+|true|false)", re.I | re.S)
# Where the list separator is a semicolon, a spreadsheet overlooks our quotes and starts a cell at these places too.
_INNER_FORMULA = re.compile(r"(?<=[;\n])(?=[=+\-@])")


def print_csv(rows: Iterable[Json], columns: Sequence[str], *, dates: Sequence[str] = ()) -> None:
    """An unknown value is an empty cell. `dates` names the columns that are meant to be read as dates."""
    sheet = io.StringIO()
    writer = csv.writer(sheet, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([row[name] if name in dates else _cell(row[name]) for name in columns] for row in rows)
    # Without the byte order mark, Excel does not read UTF-8.
    sys.stdout.buffer.write(sheet.getvalue().encode("utf-8-sig"))


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = _INNER_FORMULA.sub("'", printable(value))
    return f"'{text}" if _NOT_TAKEN_AS_TEXT.fullmatch(text) else text
