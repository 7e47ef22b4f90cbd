"""The pytest plugin."""

from asktwice.testing.mirror import qdrant_mirror, qdrant_mirror_targets  # noqa: F401
