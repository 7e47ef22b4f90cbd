"""The candidates that a run has measured, kept in the user's cache so that the same command can resume."""

import hashlib
import json
import time
from contextlib import suppress
from dataclasses import asdict

import platformdirs

from asktwice.files.atomic import write_whole
from asktwice.jobs.advise.result import Status, Tried
from asktwice.model.errors import InputError
from asktwice.scoring.interval import Interval

_FORMAT = 1
_KEPT_SECONDS = 7 * 24 * 3600
_MOST_GROWTH = 0.05  # of the rows. The winner is confirmed on today's in any case.


class Journal:
    """It holds names and figures only: what was asked is hashed. Losing it costs nothing but time."""

    def __init__(self, asked: object, rows: int) -> None:
        name = hashlib.sha256(repr(asked).encode()).hexdigest()[:24]
        self._path = platformdirs.user_cache_path("asktwice") / f"advise-{_FORMAT}" / f"{name}.json"
        self._rows, self.earlier = rows, dict[str, Tried]()
        with suppress(OSError, ValueError, KeyError, TypeError):
            kept = json.loads(self._path.read_bytes())
            is_recent = time.time() - self._path.stat().st_mtime < _KEPT_SECONDS
            if is_recent and abs(rows - kept["rows"]) <= _MOST_GROWTH * rows:
                self._rows, self.earlier = kept["rows"], {one["name"]: _tried(one) for one in kept["tried"]}
        self._tried = dict(self.earlier)

    def keep(self, tried: Tried) -> None:
        self._tried[tried.name] = tried
        with suppress(OSError, InputError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(self._path, json.dumps({"rows": self._rows, "tried": list(map(asdict, self._tried.values()))}))

    def forget(self) -> None:
        with suppress(OSError):
            self._path.unlink()


def _tried(record: dict[str, object]) -> Tried:
    intervals = {name: Interval(**own) for name in ("recall", "recall_as_set") if isinstance(own := record[name], dict)}
    return Tried(**record | intervals | {"status": Status(str(record["status"]))})  # type: ignore[arg-type]
