"""Ask two callables the same thing, and shrink what differs."""

from asktwice.differ.answers import Raised
from asktwice.differ.comparison import Comparison, Divergence, compare

__all__ = ["Comparison", "Divergence", "Raised", "compare"]
