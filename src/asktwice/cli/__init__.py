"""The command line. A command's module imports its job only when it runs, so `--help` stays quick."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr
from importlib import import_module
from typing import Any, TextIO

import typer

from asktwice.cli import options
from asktwice.cli.flags import as_flags
from asktwice.model.errors import InputError, Refusal
from asktwice.model.secrets import redact
from asktwice.model.verdict import Verdict

BAD_INPUT = 2
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
# Each command's module, in the order of --help.
_COMMANDS = {
    "demo": "demo",
    "indexes": "indexes",
    "recall": "recall",
    "approve": "guard",
    "check": "guard",
    "history": "guard",
    "retire": "guard",
    "tune": "tune",
    "advise": "advise",
    "diff": "diff",
    "probe": "probe",
    "bench": "bench",
    "truth": "truth",
    "score": "score",
    "lab": "lab",
}
_GROUPS = ("dataset", "sql")


def _app(arguments: Sequence[str]) -> typer.Typer:
    """With only the command that is named, if one is: building them all takes as long as importing numpy."""
    app = typer.Typer(
        help="Tells you whether your vector search is lying.",
        epilog="Exit codes: 0 measured, and every contract holds; 1 a contract is broken; "
        "2 bad usage or input, or the target cannot be reached; 3 cannot vouch for a number.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # they print local variables, and so passwords
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(options.version)
    every = [*_COMMANDS, *_GROUPS]
    for name in [name for name in every if name in arguments[:1]] or every:
        module = import_module(f"{__name__}.{_COMMANDS.get(name, name)}")
        if name in _GROUPS:
            app.add_typer(module.app, name=name)
        else:
            app.command()(getattr(module, name))
    return app


class _Redacting:
    """A usage error quotes the argument that it could not place, which may be a connection string."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(redact(text) if isinstance(text, str) else text)

    def __getattr__(self, name: str) -> Any:
        if name == "buffer":  # or the parser would write past us
            raise AttributeError(name)
        return getattr(self._stream, name)


def main() -> None:
    # Unwind on SIGTERM as on Ctrl-C, so that queries are cancelled and temporary files removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with redirect_stderr(_Redacting(sys.stderr)):
            _app(sys.argv[1:])(prog_name="asktwice")
    except InputError as error:
        print(redact(as_flags(f"asktwice: {error}")), file=sys.stderr)
        sys.exit(BAD_INPUT)
    except MemoryError:
        print("asktwice: out of memory. Lower -k, ask fewer queries, or use a larger machine.", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except Refusal as refusal:
        print(as_flags(f"asktwice: refused. {refusal}"), file=sys.stderr)
        sys.exit(Verdict.REFUSED.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)


def run() -> None:
    """The program, as opposed to `main` called by a process that goes on."""
    # Collecting the libraries' many objects, while loading and again at exit, is a large part of a short run.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        main()
    finally:
        gc.freeze()
