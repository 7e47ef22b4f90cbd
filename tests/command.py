"""Run the real command line in this process, as a user would see it."""

import io
import json
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

from asktwice.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def results(self):
        return self.json["results"]

    @property
    def result(self):
        (only,) = self.results
        return only


def asktwice(*arguments):
    out, err, argv, handler = io.StringIO(), io.StringIO(), sys.argv, signal.getsignal(signal.SIGTERM)
    sys.argv = ["asktwice", *map(str, arguments)]
    try:
        with redirect_stdout(out), redirect_stderr(err):
            main()
        code = 0
    except SystemExit as stop:
        code = stop.code or 0
    finally:
        sys.argv = argv
        signal.signal(signal.SIGTERM, handler)
    return Outcome(code, out.getvalue(), err.getvalue())


def codes(result):
    return {finding["code"] for finding in result["findings"]}


def finding(result, code):
    """The message and remedy of one finding."""
    assert code in codes(result), result["findings"]
    return " ".join(f"{f['message']} {f['remedy']}" for f in result["findings"] if f["code"] == code)
