"""One filter tree for every store: its text form, its JSON form, and what it means."""

from asktwice.filters.evaluate import matches
from asktwice.filters.forms import from_json, to_json, to_text
from asktwice.filters.parser import parse
from asktwice.filters.tree import Filter, Unsupported, fields

__all__ = ["Filter", "Unsupported", "fields", "from_json", "matches", "parse", "to_json", "to_text"]
