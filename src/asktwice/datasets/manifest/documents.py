"""Read YAML under the 1.2 core schema: no dates, no `yes`, and keys as they are spelled."""

import json
import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from asktwice.files.decoding import decode
from asktwice.model.errors import InputError
from asktwice.model.json_keys import once_each

# These hold names, so `010` and `1e3` must stay as they are written.
_NAMING_KEYS = ("inherits", "extends", "name")
_NULLS = ("", "~", "null", "Null", "NULL")
_WORDS: dict[str, Any] = {
    **dict.fromkeys(_NULLS),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), float("nan")),
    **{f"{sign}.{word}": float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "Inf", "INF")},
}
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
# Aliases let a few lines stand for billions of values.
_MOST_VALUES = 2_000_000


def parse_document(data: bytes, where: str) -> Any:
    text = decode(data, where)
    try:
        if where.lower().endswith(".json"):
            return json.loads(text, object_pairs_hook=once_each)
        root = YAML(typ="safe", pure=True).compose(text)
        return None if root is None else _Converter(where.endswith("knn_entries.yaml")).value(root)
    except RecursionError:
        raise InputError(f"{where} nests too deeply to be a manifest or a catalog. Check the file.") from None
    except (YAMLError, ValueError, AssertionError) as error:
        said = " ".join(str(error).replace('in "<unicode string>", ', "").split())[:300]
        raise InputError(f"{where} is not valid YAML or JSON ({said}). Correct it.") from None


def mapping(value: Any, what: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise InputError(f"{what} must be a map, not a {type(value).__name__}. Write it as `key: value` lines.")
    return value or {}


class _Converter:
    def __init__(self, last_key_wins: bool) -> None:
        self._values = 0
        self._last_key_wins = last_key_wins

    def value(self, node: Any, naming: bool = False) -> Any:
        self._values += 1
        if self._values > _MOST_VALUES:
            raise ValueError("its aliases expand to too many values")
        if isinstance(node, ScalarNode):
            spelled = node.style or (naming and node.value not in _NULLS) or _tagged_as_text(node)
            return node.value if spelled else _scalar(node.value)
        if not isinstance(node, MappingNode):
            return [self.value(item) for item in node.value]
        found = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode) or (key.value in found and not self._last_key_wins):
                raise ValueError(f"the key on line {key.start_mark.line + 1} is repeated, or is not a name")
            found[key.value] = self.value(item, key.value in _NAMING_KEYS)
        return found


def _tagged_as_text(node: Any) -> bool:
    return str(node.tag).endswith(":str") and node.end_mark.index - node.start_mark.index > len(node.value)


def _scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"[-+]?[0-9]+", text):
        return int(text)
    if re.fullmatch(r"0o[0-7]+|0x[0-9a-fA-F]+", text):
        return int(text, 0)
    return float(text) if _FLOAT.fullmatch(text) else text
