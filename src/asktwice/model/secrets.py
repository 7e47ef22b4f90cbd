"""Keep passwords out of what we print and store."""

import re

HIDDEN = "***"
_IN_URL = re.compile(r"(://[^\s:/]*:)\S*@")
_IN_KEYWORD = re.compile(r"((?:password|api[_-]?key|token)\s*=\s*)('(?:\\.|[^'])*'|[^\s&]+)", re.IGNORECASE)
_SECRET_NAME = re.compile(r"passw|secret|(^|[._])(token|(api|private|encryption)_?key)$", re.IGNORECASE)
# A URL with spaces in its password; and one whose scheme is missing, mistyped or folded as a path's slashes are.
_SPACED = re.compile(r"(:/+[^\s:/]*:)(?!\d+[/\s.,:]|\*\*\*@)[^\n@]{0,80}@(?=[\w\[/])")
_UNSCHEMED = re.compile(r"([\w@.-]:)(?!/)[^\s'\"]\S{0,200}@(?=[\w\[/])")


def redact(text: str) -> str:
    """Hide the password of any connection string in `text`."""
    return _IN_KEYWORD.sub(rf"\1{HIDDEN}", _IN_URL.sub(rf"\1{HIDDEN}@", text))


def redact_mistyped(text: str) -> str:
    """For an error, which may quote anything that was typed. It may hide a little that is no password."""
    return _UNSCHEMED.sub(rf"\1{HIDDEN}@", _SPACED.sub(rf"\1{HIDDEN}@", redact(text)))


def names_a_secret(setting: str) -> bool:
    return bool(_SECRET_NAME.search(setting))
