"""How near two distances must be before an engine that computes in float32 cannot tell them apart."""

import math

import numpy as np

from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats

FLOAT32_ROUNDING = 2.0**-24
# A float32 sum of `dim` terms drifts like a random walk, so by about sqrt(dim) roundings. The floor covers
# the final square root or division, which dominate at a few dimensions. Tests calibrate both on pgvector.
_ROUNDINGS_PER_ROOT_DIMENSION = 1.0
_FEWEST_ROUNDINGS = 4.0


def tie_tolerance(metric: Metric, dimensions: int, edge: Floats, norm_products: Floats) -> Floats:
    """τ for each query, from its k-th true distance and ‖x‖‖q‖ for the row at that distance."""
    if metric.on_bits:
        return np.zeros_like(edge)
    roundings = max(_FEWEST_ROUNDINGS, _ROUNDINGS_PER_ROOT_DIMENSION * math.sqrt(dimensions))
    scale = {Metric.COSINE: np.ones_like(edge), Metric.IP: norm_products}.get(metric, np.abs(edge))
    return roundings * FLOAT32_ROUNDING * scale
