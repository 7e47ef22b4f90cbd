"""The oracle: exact top-k over a stream of blocks, equal to float64 brute force."""

from asktwice.exact.layout import row_norms
from asktwice.exact.oracle import Oracle
from asktwice.exact.search import Neighbours, exact_search

__all__ = ["Neighbours", "Oracle", "exact_search", "row_norms"]
