"""qdrant-client's objects as the JSON that a server would be sent."""

from typing import Any

from pydantic_core import to_jsonable_python

from asktwice.filters import Unsupported


def to_wire(value: Any) -> Any:
    return to_jsonable_python(value, by_alias=True, exclude_none=True, fallback=_array)


def _array(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise Unsupported(f"A {type(value).__name__} has no JSON form")
