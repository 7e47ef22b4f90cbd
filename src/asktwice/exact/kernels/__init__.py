"""The oracle's inner loops. They allocate nothing and raise nothing. Call them through `compiled.kernels`."""

from asktwice.exact.kernels.bits import count_shared, lay_in_strips, negated_bit_distances
from asktwice.exact.kernels.codes import quantise, scale_terms
from asktwice.exact.kernels.dense import multiply_each, negated_l1, scale_and_centre, sum_squares, widen_halves
from asktwice.exact.kernels.masks import count_pairs, list_pairs, pack_panel
from asktwice.exact.kernels.selection import push, select
from asktwice.exact.kernels.sieve import sift
from asktwice.exact.kernels.sparse import sum_overlaps, sum_sparse_pairs
from asktwice.exact.kernels.sums import sum_pairs

__all__ = [
    "count_pairs",
    "count_shared",
    "lay_in_strips",
    "list_pairs",
    "multiply_each",
    "negated_bit_distances",
    "negated_l1",
    "pack_panel",
    "push",
    "quantise",
    "scale_and_centre",
    "scale_terms",
    "select",
    "sift",
    "sum_overlaps",
    "sum_pairs",
    "sum_sparse_pairs",
    "sum_squares",
    "widen_halves",
]
