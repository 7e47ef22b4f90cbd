"""Read the little-endian pieces that records are made of, never past their end."""

import struct
from collections.abc import Sequence
from typing import Any

from asktwice.model.errors import InputError

DEEPEST = 64
U8, U16, I16, U32, I32, I64, F16, F32, F64 = (struct.Struct(f"<{code}") for code in "BHhIiqefd")


class Malformed(InputError):
    """A record does not follow its format. The message is the cause alone, for the caller to place."""


class Cursor:
    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise Malformed("it ends early")
        return self.data[start : self.at]

    def number(self, form: struct.Struct) -> Any:
        try:
            (number,) = form.unpack_from(self.data, self.at)
        except struct.error:
            raise Malformed("it ends early") from None
        self.at += form.size
        return number

    def code(self, table: Sequence[Any], what: str) -> Any:
        """The entry of a table that one byte picks."""
        if (code := self.number(U8)) >= len(table):
            raise Malformed(f"it has the unknown {what} {code}")
        return table[code]

    def sized(self, length: struct.Struct = U32) -> bytes:
        return self.take(self.number(length))

    def text(self, length: struct.Struct = U32) -> str:
        try:
            return self.sized(length).decode()
        except UnicodeDecodeError:
            raise Malformed("it holds text that is not UTF-8") from None

    def items(self, length: struct.Struct, depth: int) -> range:
        """A count of things that follow, which can be no more than the bytes that are left."""
        if depth >= DEEPEST:
            raise Malformed(f"it nests more than {DEEPEST} deep")
        if not 0 <= (count := self.number(length)) <= len(self.data) - self.at:
            raise Malformed(f"it claims {count:,} items, which it has no room for")
        return range(count)

    def finish(self) -> None:
        if self.at != len(self.data):
            raise Malformed("it has bytes past its end")


def sized(data: bytes, length: struct.Struct = U32) -> bytes:
    return length.pack(len(data)) + data
