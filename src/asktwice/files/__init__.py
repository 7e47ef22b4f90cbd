"""Vector files in and out. A format's library is imported only when a file of that format is read."""

from asktwice.files.base import read_blocks
from asktwice.files.formats import expand
from asktwice.files.queries import QueryTable, read_queries

__all__ = ["QueryTable", "expand", "read_blocks", "read_queries"]
