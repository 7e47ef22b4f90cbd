"""Build candidate indexes on a copy, and say which is the cheapest that keeps a contract."""

from enum import StrEnum


class Cost(StrEnum):
    LATENCY = "latency"
    SIZE = "size"
