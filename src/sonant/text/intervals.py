"""How sure an error rate is: a bootstrap over speakers, or utterances (Bisani and Ney, 2004)."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

_RESAMPLINGS, _MAX_CLUSTERS = 2_000, 2_000


def clusters_of(speakers: Sequence[str | None]) -> tuple[Int[np.ndarray, " utterances"], str]:
    """What is resampled together, and its name. One speaker's errors are not independent."""
    if len(set(filter(None, speakers))) < 2:
        return np.arange(len(speakers)), "utterances"
    numbers: dict[object, int] = {}
    own = (numbers.setdefault(name or n, len(numbers)) for n, name in enumerate(speakers))
    return np.fromiter(own, int), "speakers"


def bootstrap_interval(
    errors: np.ndarray, lengths: np.ndarray, clusters: np.ndarray, *, is_signed: bool = False
) -> tuple[float, float]:
    """The 95% interval of a pooled rate. `is_signed` errors are those of a paired difference.

    Percentiles alone are far too narrow for a few speakers. So the interval is widened, as
    Student's is against the normal one (Hesterberg, 2015).
    """
    from scipy.special import stdtrit  # It is slow to import.

    # Pooling clusters in turn changes the variance of no sum, and bounds the time.
    sums = np.stack([np.bincount(clusters % _MAX_CLUSTERS, each) for each in (errors, lengths)])
    rate, count = sums[0].sum() / max(1, sums[1].sum()), sums.shape[1]
    if count < 2:
        return float(rate), float(rate)
    drawn = np.random.default_rng(0).integers(count, size=(_RESAMPLINGS, count))
    rates = sums[0][drawn].sum(axis=1) / sums[1][drawn].sum(axis=1).clip(1)
    spread = np.quantile(rates, [0.025, 0.975]) - rate
    if not (width := np.ptp(spread)):
        return float(rate), float(rate)
    # The percentiles give its skew, and the standard error its width.
    widened = 2 * stdtrit(count - 1, 0.975) * rates.std() * (count / (count - 1)) ** 0.5
    low, high = rate + spread * widened / width
    return float(low if is_signed else max(low, 0)), float(high)
