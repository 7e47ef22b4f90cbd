"""The command line. A command's module imports its job only when it runs, so `--help` stays quick."""

import errno
import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from importlib import import_module
from typing import Any, NoReturn

import typer
from typer.core import TyperGroup

from asktwice.cli import options
from asktwice.cli.flags import as_flags, running
from asktwice.cli.streams import Redacting, abandon_stdout, prepare_stdout
from asktwice.model.errors import InputError, Refusal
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
_FOR_PROGRAMS = ("json", "prometheus", "junit")


class _Group(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except EOFError as error:  # the parser would take it for Ctrl-D, and exit 1
            raise RuntimeError(repr(error)) from error


def _app(arguments: Sequence[str]) -> typer.Typer:
    """With only the command that is named, if one is: building them all takes as long as importing numpy."""
    app = typer.Typer(
        help="Tells you whether your vector search is lying.",
        epilog="Exit codes: 0 measured, and every contract holds; 1 a contract is broken; "
        "2 bad usage or input, or the target cannot be reached; 3 cannot vouch for a number.",
        cls=_Group,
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


def _flags_by_command(arguments: Sequence[str]) -> dict[str, set[str]]:
    found, waiting = {}, [("", typer.main.get_command(_app(arguments)))]
    for path, command in waiting:
        waiting += [(f"{path} {name}".strip(), one) for name, one in getattr(command, "commands", {}).items()]
        found[path] = {flag for parameter in command.params for flag in parameter.opts}
    return found


def main() -> None:
    # Unwind on SIGTERM as on Ctrl-C, so that queries are cancelled and temporary files removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = sys.argv[1:]
    prepare_stdout(any(one == "--json" or one.removeprefix("--format=") in _FOR_PROGRAMS for one in arguments))
    with redirect_stderr(Redacting(sys.stderr, arguments)), running(arguments, _flags_by_command):
        try:
            _invoke(arguments)
        except InputError as error:
            _stop(str(error))
        except MemoryError:
            _stop("out of memory. Lower `k=`, ask fewer queries, or use a larger machine.")
        except Refusal as refusal:
            _stop(f"refused. {refusal}", Verdict.REFUSED.exit_code)
        except BrokenPipeError:
            abandon_stdout()
            sys.exit(128 + signal.SIGPIPE)


def _invoke(arguments: Sequence[str]) -> None:
    try:
        _app(arguments)(prog_name="asktwice")
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # which the parser makes exit 1, a broken contract
            raise stop.__context__ from None
        raise
    finally:
        if sys.stdout:
            sys.stdout.flush()


def _stop(message: str, code: int = BAD_INPUT) -> NoReturn:
    print(as_flags(f"asktwice: {message}"), file=sys.stderr)
    sys.exit(code)


def _report_crash(error: Exception) -> None:
    import traceback

    stderr, said = Redacting(sys.stderr, sys.argv[1:]), str(error).strip().partition("\n")[0].rstrip(".")
    if os.environ.get("ASKTWICE_TRACEBACK"):
        stderr.write("".join(traceback.format_exception(error)))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        message = f"cannot write {error.filename or 'its output'}: {error.strerror}. Make room, and run this again."
    else:
        remedy = "This may be a fault in asktwice: ASKTWICE_TRACEBACK=1 shows where."
        message = f"stopped by an unexpected {type(error).__name__}: {said}. {remedy}"
    stderr.write(f"asktwice: {message}\n")


def run() -> None:
    """The program, as opposed to `main` called by a process that goes on."""
    # Collecting the libraries' many objects, while loading and again at exit, is a large part of a short run.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        main()
    except Exception as error:
        with suppress(OSError):
            _report_crash(error)
        abandon_stdout()
        sys.exit(BAD_INPUT)
    finally:
        gc.freeze()
