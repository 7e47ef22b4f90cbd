"""Standard output and error: no password reaches them, and no character stops them."""

import io
import os
import re
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, TextIO

from asktwice.model.secrets import HIDDEN, redact, redact_mistyped

_PASSWORD = re.compile(r"^\s*(?:[^\s:]*:/+)?[^\s:'\"]*:(?!/)(.+)@|password\s*=\s*(.+?)(?=\s+\w+\s*=|\s*$)", re.I | re.S)
_LEFT_OVER = re.compile(r"(Got unexpected extra argument\S*) \(.*", re.DOTALL)


class Redacting:
    """An error may quote an argument, or a part of one."""

    def __init__(self, stream: TextIO, arguments: Sequence[str]) -> None:
        self._stream = stream
        found = [match for argument in arguments if (match := _PASSWORD.search(argument))]
        self._hidden = {f":{match[1]}@": f":{HIDDEN}@" for match in found if match[1]}
        self._hidden |= {form(match[0]): f"password={HIDDEN}" for match in found if match[2] for form in (str, redact)}
        # The shell has cut a URL at the spaces in its password.
        for at, argument in enumerate(arguments):
            words = takewhile(lambda end: not arguments[end].startswith("--"), range(at + 1, len(arguments)))
            ends = (end for end in words if "@" in arguments[end])
            if (cut := re.fullmatch(r"[^\s:]*://[^\s:/]*:(?!\d+(?:[/?,]|$))([^@]*)", argument)) and (
                end := next(ends, 0)
            ):
                self._hidden |= {f":{cut[1]}": f":{HIDDEN}"} | dict.fromkeys(arguments[at + 1 : end + 1], HIDDEN)

    def write(self, text: str) -> int:
        if isinstance(text, str):  # the parser tries bytes, to see what kind of stream this is
            for secret, mask in self._hidden.items():
                text = text.replace(secret, mask).replace(repr(secret)[1:-1], mask)
            remedy = r"\1, not shown in case of a password. Quote a TARGET that has spaces.\n"
            text = redact_mistyped(_LEFT_OVER.sub(remedy, text))
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # or the parser would write past us
            raise AttributeError(name)
        return getattr(self._stream, name)


def prepare_stdout(for_a_program: bool) -> None:
    """JSON and XML are UTF-8 in any locale. A person sees an escape for what the terminal lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8" if for_a_program else None, errors="backslashreplace")


def abandon_stdout() -> None:
    """What it still holds cannot be written, and Python would try again on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
