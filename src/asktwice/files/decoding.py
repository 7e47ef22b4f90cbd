"""Bytes into text."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import IO, TextIO

from asktwice.files.objects import File
from asktwice.files.stamps import Stamp, stamp
from asktwice.model.encoding import declared
from asktwice.model.errors import InputError

_BLOCK_BYTES, _SAMPLE_BYTES = 1 << 20, 1 << 12
_BETWEEN_CELLS = re.compile(rb'[\t\r\n,;"]+')
# Alone, a currency's sign or a curly quote would be taken for noise, so it is shown among words.
_A_SIGN = b"it costs about \xa35 in the shops"
_ONLY_SIGNS = re.compile(rb"[\x00-\x7f\x80\x85\x91-\x97\x99\xa0\xa3\xa9\xab\xae\xb0-\xb3\xb5\xbb\xbd]*")
_REMEDY = "Name its encoding, as in `encoding='cp1251'` (Western Windows is cp1252), or save it as UTF-8."


@contextmanager
def open_text(path: File) -> Iterator[TextIO]:
    encoding = _chosen(_encoding_of(path, (edition := stamp(path)), edition.written), path)
    try:
        with io.TextIOWrapper(path.open("rb"), encoding, newline="") as text:
            yield text
    except UnicodeError:
        raise InputError(f"{path} is not all {encoding.removesuffix('-sig')}. {_REMEDY}") from None


def decode(data: bytes, where: object) -> str:
    return data.decode(_chosen(_detected(_sample(io.BytesIO(data))), where))


def _chosen(found: str | None, where: object) -> str:
    """A command may read several files, so what is declared is for those that are not Unicode."""
    named = declared.get() or ""
    is_overruled = found in (None, "cp1252") or named.lower().startswith("utf")
    if encoding := named if named and is_overruled else found:
        return encoding
    raise InputError(f"{where} is not UTF-8 or UTF-16, and may not be Windows-1252. {_REMEDY}")


@lru_cache(maxsize=1024)
def _encoding_of(path: File, edition: Stamp, written: str) -> str | None:
    with path.open("rb") as file:
        return _detected(_sample(file))


def _detected(sample: bytes) -> str | None:
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], preemptive_behaviour=False).best()
    return None if best is None else {"utf_8": "utf-8-sig", "utf_16": "utf-16"}.get(best.encoding, best.encoding)


def _sample(file: IO[bytes]) -> bytes:
    """The cells that are not ASCII, since the digits of vectors would drown them. Thrice, so that a few can tell."""
    cells: dict[bytes, None] = {}
    for block in iter(partial(file.read, _BLOCK_BYTES), b""):
        if b"\0" in block and file.tell() == len(block):  # UTF-16, which cannot be cut into cells
            return block[:16]
        if not block.isascii():
            block += file.readline()
            cells |= dict.fromkeys(cell for cell in _BETWEEN_CELLS.split(block) if not cell.isascii())
            if sum(map(len, cells)) >= _SAMPLE_BYTES:
                break
    return b"\n".join([_A_SIGN if _ONLY_SIGNS.fullmatch(cell) else cell for cell in cells] * 3)
