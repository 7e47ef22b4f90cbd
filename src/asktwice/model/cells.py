"""A cell's value and its text, spelt one way wherever it came from."""

import ast
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from typing import Any

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_OF_PYTHON = re.compile(rf"\[\s*(?:(?:{_QUOTED}|[-+.\de]++|None|True|False)[\s,]*+)*\]")
_OF_POSTGRES = re.compile(r'\{(?:(?:"(?:[^"\\]|\\.)*"|[^\s,"{}]++)(?:,|(?=\})))*\}')


def as_text(value: object) -> str | None:
    """A cell as a store would spell it. A spreadsheet's 7.0 is the integer 7."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def as_value(text: str | None) -> Any:
    """A number, a truth value, a list or a JSON object; or else the text as it is."""
    try:
        value = text and json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        return text if (listed := list_in(str(text))) is None else listed
    return text if isinstance(value, str) else value


def list_in(text: str) -> list[Any] | None:
    """Of a list as pandas or numpy prints it, ['a', 'b'], or as Postgres does, {a,"b c"}."""
    if _OF_POSTGRES.fullmatch(text):
        items = re.findall(r'"((?:[^"\\]|\\.)*)"|([^,]+)', text[1:-1])
        return [None if bare == "NULL" else bare or re.sub(r"\\(.)", r"\1", quoted) for quoted, bare in items]
    with suppress(ValueError, SyntaxError):
        if _OF_PYTHON.fullmatch(text):
            return [ast.literal_eval(item) for item in re.findall(rf"{_QUOTED}|[^\s,]+", text[1:-1])]
    return None


def value_of(text: str, known: Mapping[str, Any]) -> Any:
    """Text that is not among the known values of a column takes their type, if they are numbers."""
    if text in known:
        return known[text]
    value = as_value(text)
    return value if all(isinstance(one, int | float) for one in (value, next(iter(known.values()), ""))) else text


def first_text(cells: Iterable[str | None]) -> str | None:
    return next((cell for cell in dict.fromkeys(cells) if isinstance(as_value(cell), str)), None)


def typed(cells: list[Any]) -> list[Any]:
    """One cell that is no value makes a whole column text, so 007 keeps 12 from being a number."""
    return list(map(as_value, cells)) if first_text(cells) is None else cells


def comparable(cell: Any) -> Any:
    """As JSON would hold it. A date becomes ISO text, which sorts as dates do."""
    if cell is None or isinstance(cell, str | int | float):
        return cell
    if isinstance(cell, dict):
        return {name: comparable(value) for name, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(comparable, cell))
    return float(cell) if isinstance(cell, Decimal) else cell.isoformat() if isinstance(cell, date) else str(cell)
