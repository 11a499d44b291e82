"""Length buckets, and the batches of a training epoch.

Utterances are padded to a few bucket lengths, because each shape costs a compilation.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int


def bucket_for(length: int, shortest: int, per_octave: int) -> int:
    """The shortest bucket that holds `length`, with `per_octave` buckets to each doubling.

    From 16 with 4 to the octave, the buckets are 16, 20, 24, 28, 32, 40, 48 and so on.
    """
    if length <= shortest:
        return shortest
    octave = shortest << (((length - 1) // shortest).bit_length() - 1)
    step = max(1, octave // per_octave)
    return min(2 * octave, octave + -(-(length - octave) // step) * step)


def choose_buckets(lengths: Int[np.ndarray, " utterances"], count: int) -> list[int]:
    """At most `count` bucket lengths that hold `lengths` with the least padding."""
    distinct = np.unique(lengths).tolist()
    buckets = np.unique([bucket_for(length, shortest=16, per_octave=8) for length in distinct])
    held = np.searchsorted(np.sort(lengths), buckets, side="right")
    # best[top] is the cheapest choice that ends at that bucket, with its total of padded frames.
    best = [(size * number, [int(size)]) for size, number in zip(buckets, held, strict=True)]
    for _ in range(count - 1):
        best = [
            min(
                [best[top]]
                + [
                    (cost + buckets[top] * (held[top] - held[below]), [*chosen, int(buckets[top])])
                    for below, (cost, chosen) in enumerate(best[:top])
                ]
            )
            for top in range(len(buckets))
        ]
    return best[-1][1]


def draw_mixture(
    shares: Sequence[tuple[Int[np.ndarray, " utterances"], float]], *, seed: int, epoch: int
) -> Int[np.ndarray, " draws"]:
    """As many draws as there are utterances, given those of each corpus and its share.

    Each corpus is read in shuffled passes that run on from epoch to epoch, so no utterance is drawn
    again before all the others of its corpus have been.
    """
    total, drawn = sum(len(indices) for indices, _ in shares), []
    for source, (indices, share) in enumerate(shares):
        size = len(indices)
        start, stop = (math.ceil(each * share * total) for each in (epoch, epoch + 1))
        for number in range(start // size, -(-stop // size)):
            order = np.random.default_rng([seed, source, number, 1]).permutation(indices)
            drawn.append(order[max(start - number * size, 0) : stop - number * size])
    return np.concatenate(drawn)


class PlannedBatch(NamedTuple):
    """Utterances, and the shape that they are padded to."""

    indices: Int[np.ndarray, " utterances"]
    rows: int
    length: int


def plan_epoch(
    lengths: Int[np.ndarray, " utterances"],
    buckets: list[int],
    *,
    batch_length: int,
    rng: np.random.Generator,
) -> list[PlannedBatch]:
    """Every utterance once, in shuffled batches of about `batch_length` frames, padding included.

    The plan depends on its arguments alone, never on the devices.
    """
    order = rng.permutation(len(lengths))
    bucket_of = np.searchsorted(buckets, lengths[order])
    batches, waiting = [], order[:0]
    for bucket, length in enumerate(buckets):
        wanted = min(batch_length / length, len(lengths) + 0.5)
        # An even number where possible, since the rows are shared out between devices.
        rows = 1 if wanted < 1.75 else 2 * round(wanted / 2)
        waiting = np.concatenate([waiting, order[bucket_of == bucket]])
        # What does not fill a batch moves up a bucket, so that an epoch has one partial batch.
        end = len(waiting) if length == buckets[-1] else len(waiting) // rows * rows
        batches += [
            PlannedBatch(waiting[at : at + rows], rows, length) for at in range(0, end, rows)
        ]
        waiting = waiting[end:]
    return [batches[index] for index in rng.permutation(len(batches))]
