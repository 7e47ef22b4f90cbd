"""The command line. A command's module imports its job only when it runs, so `--help` stays quick."""

import os
import signal
import sys

import typer

from asktwice.cli import options
from asktwice.model.errors import InputError, Refusal
from asktwice.model.verdict import Verdict

BAD_INPUT = 2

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


def main() -> None:
    # Unwind on SIGTERM as on Ctrl-C, so that queries are cancelled and temporary files removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="asktwice")
    except InputError as error:
        print(f"asktwice: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except Refusal as refusal:
        print(f"asktwice: refused. {refusal}", file=sys.stderr)
        sys.exit(Verdict.REFUSED.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
