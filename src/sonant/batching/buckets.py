"""The lengths that batches are padded to. Each one costs a compilation, so there are few."""

import numpy as np
from jaxtyping import Int


def bucket_for(length: int, shortest: int, per_octave: int) -> int:
    """The first rung that holds `length`, on a ladder that doubles every `per_octave` rungs.

    From 16 with 4 to the octave, the rungs are 16, 20, 24, 28, 32, 40, 48 and so on.
    """
    if length <= shortest:
        return shortest
    octave = shortest << (((length - 1) // shortest).bit_length() - 1)
    step = max(1, octave // per_octave)
    return min(2 * octave, octave + -(-(length - octave) // step) * step)


def choose_buckets(lengths: Int[np.ndarray, " utterances"], count: int) -> list[int]:
    """At most `count` rungs of a fine ladder that hold `lengths` with the least padding."""
    distinct = np.unique(lengths).tolist()
    rungs = np.unique([bucket_for(length, shortest=16, per_octave=8) for length in distinct])
    held = np.searchsorted(np.sort(lengths), rungs, side="right")
    # best[top] is the cheapest choice that ends at that rung, with its total of padded frames.
    best = [(rung * number, [int(rung)]) for rung, number in zip(rungs, held, strict=True)]
    for _ in range(count - 1):
        best = [
            min(
                [best[top]]
                + [
                    (cost + rungs[top] * (held[top] - held[below]), [*chosen, int(rungs[top])])
                    for below, (cost, chosen) in enumerate(best[:top])
                ]
            )
            for top in range(len(rungs))
        ]
    return best[-1][1]
