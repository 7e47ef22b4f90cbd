"""Planted faults. examples/test_engines.py runs both checks on FAISS and hnswlib."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from asktwice import InputError
from asktwice.testing import assert_crash_safe, assert_round_trip, hard_data

base, queries = hard_data(200, 8, 20)
RECORD = 8 * 4


class Snapshot:
    def __init__(self, vectors):
        self.vectors = vectors

    def search(self, query, k):
        return np.linalg.norm(self.vectors - query, axis=1).argsort()[:k]

    def save(self, path):
        self.vectors.tofile(path)

    @classmethod
    def load(cls, path):
        return cls(np.fromfile(path, np.float32).reshape(-1, 8))


class Truncates(Snapshot):
    def save(self, path):
        self.vectors[:128].tofile(path)


class Timestamps(Snapshot):
    def save(self, path):
        super().save(path)
        Path(f"{path}.meta").write_text(str(time.time_ns()))


def test_a_faithful_round_trip_passes():
    assert_round_trip(Snapshot(base), Snapshot.load, queries)


@pytest.mark.parametrize(("fault", "said"), [(Truncates, "once loaded"), (Timestamps, "index.meta differs from byte")])
def test_an_unfaithful_one_is_caught(fault, said):
    with pytest.raises(AssertionError, match=said):
        assert_round_trip(fault(base), fault.load, queries)


class Log:
    """Appends each row in two writes, and cuts off a torn tail on opening."""

    buffering = 0

    def __init__(self, path):
        self.path = Path(path)
        self.file = self.path.open("ab", buffering=self.buffering)
        self.recover(self.path.stat().st_size)

    def recover(self, size):
        self.file.truncate(size - size % (RECORD + 8))

    def insert(self, row, vector):
        self.file.write(np.int64(row).tobytes())
        self.file.write(vector.tobytes())

    def rows(self):
        return np.fromfile(self.path, "i8,8f4").tolist()


class AcknowledgesFromItsBuffer(Log):
    buffering = 1000


class PadsATornTail(Log):
    def recover(self, size):
        self.file.write(bytes(-size % (RECORD + 8)))


class AppendsAfterATornTail(Log):
    def recover(self, size):
        pass


class CrashesOnATornTail(Log):
    def recover(self, size):
        if size % (RECORD + 8):
            os.kill(os.getpid(), signal.SIGKILL)


class Hangs(Log):
    def rows(self):
        time.sleep(60)


def test_a_sound_log_survives_every_kill():
    assert assert_crash_safe(Log, base, acknowledged="insert", kills=20) == {"insert": 20}


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (AcknowledgesFromItsBuffer, "acknowledged rows are lost"),
        (PadsATornTail, "rows are torn"),
        (AppendsAfterATornTail, "After one more write and another reopening"),
        (CrashesOnATornTail, "died of SIGKILL"),
    ],
)
def test_a_planted_crash_fault_is_caught(fault, said):
    with pytest.raises(AssertionError, match=said):
        assert_crash_safe(fault, base, acknowledged="insert", kills=300)


def test_a_hang_is_a_failure():
    with pytest.raises(AssertionError, match="hung"):
        assert_crash_safe(Hangs, base, acknowledged="insert", timeout=0.3)


def test_a_missing_method_is_named():
    with pytest.raises(InputError, match=r"index\.save\(path\)"):
        assert_crash_safe(Log, base)


def test_a_load_that_hands_back_the_saved_index_is_refused():
    index = Snapshot(base)
    with pytest.raises(InputError, match="the index that was saved"):
        assert_round_trip(index, lambda path: index, queries)


def test_an_unknown_start_method_is_bad_input():
    with pytest.raises(InputError, match="start_method is 'thread'"):
        assert_crash_safe(Log, base, start_method="thread")
