"""Keep passwords out of what we print and store."""

import re

HIDDEN = "***"
_IN_URL = re.compile(r"(://[^\s:/@]*:)\S*@")
_IN_KEYWORD = re.compile(r"((?:password|api[_-]?key|token)\s*=\s*)('(?:\\.|[^'])*'|[^\s&]+)", re.IGNORECASE)
_SECRET_NAME = re.compile(r"passw|secret|(^|[._])(token|(api|private|encryption)_?key)$", re.IGNORECASE)


def redact(text: str) -> str:
    """Hide the password of any connection string in `text`."""
    return _IN_KEYWORD.sub(rf"\1{HIDDEN}", _IN_URL.sub(rf"\1{HIDDEN}@", text))


def names_a_secret(setting: str) -> bool:
    return bool(_SECRET_NAME.search(setting))
