"""The distances that the oracle knows. Smaller is always nearer."""

from enum import StrEnum

from asktwice.model.errors import InputError


class Metric(StrEnum):
    L2 = "l2"  # Euclidean, not squared
    COSINE = "cosine"  # 1 - cos; undefined for a zero vector
    IP = "ip"  # the negated inner product
    L1 = "l1"
    HAMMING = "hamming"  # the number of bits that differ
    JACCARD = "jaccard"  # 1 - shared / either; 1 when no bit is shared

    @property
    def on_bits(self) -> bool:
        return self in (Metric.HAMMING, Metric.JACCARD)

    @classmethod
    def parse(cls, name: str) -> "Metric":
        spelling = str(name).strip().lower()
        try:
            return cls(_ALIASES.get(spelling, spelling))
        except ValueError:
            raise InputError(f"Unknown metric {name!r}. Use one of: {', '.join(cls)}.") from None


_ALIASES = {
    "euclidean": "l2",
    "angular": "cosine",
    "dot": "ip",
    "dot_product": "ip",
    "inner_product": "ip",
    "manhattan": "l1",
}
