import itertools

import numpy as np
import pytest

from sonant.batching import bucket_for, map_padded
from sonant.batching.buckets import choose_buckets, plan_epoch
from sonant.batching.padding import map_packed


def test_the_length_buckets():
    buckets = [bucket_for(length, shortest=16, per_octave=4) for length in range(129)]
    assert sorted(set(buckets)) == [16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 112, 128]
    assert all(bucket >= length for length, bucket in enumerate(buckets))


@pytest.mark.parametrize("seed", range(5))
def test_chosen_buckets_equal_brute_force(seed):
    lengths = np.random.default_rng(seed).integers(0, 90, 40)
    candidates = sorted({bucket_for(int(length), 16, 8) for length in lengths})

    def padded(buckets):
        return np.take(buckets, np.searchsorted(buckets, lengths)).sum()

    best = min(
        padded([*lower, candidates[-1]]) for lower in itertools.combinations(candidates[:-1], 2)
    )
    assert padded(choose_buckets(lengths, 3)) == best


@pytest.mark.parametrize("seed", range(5))
def test_an_epoch_holds_every_utterance_once_in_few_shapes(seed):
    lengths = np.random.default_rng(seed).integers(1, 300, 200)
    buckets = choose_buckets(lengths, 3)
    plan, again, other = (
        plan_epoch(lengths, buckets, batch_length=1000, rng=np.random.default_rng(each))
        for each in (0, 0, 1)
    )
    order = np.concatenate([batch.indices for batch in plan]).tolist()
    assert sorted(order) == list(range(200))
    assert all(lengths[batch.indices].max() <= batch.length for batch in plan)
    assert sum(len(batch.indices) != batch.rows for batch in plan) <= 1
    assert len({(batch.rows, batch.length) for batch in plan}) <= 3
    assert order == np.concatenate([batch.indices for batch in again]).tolist()
    assert order != np.concatenate([batch.indices for batch in other]).tolist()


@pytest.mark.parametrize(("fill_batches", "shapes_per_bucket"), [(False, 2), (True, 1)])
def test_map_padded_keeps_order_and_bounds_shapes(fill_batches, shapes_per_bucket):
    arrays = [
        np.full(length, length, np.float32) for length in np.random.default_rng(0).permutation(200)
    ]
    shapes = set()

    def identity(x):
        shapes.add(x.values.shape)
        return x

    options = {"batch_length": 600, "shortest": 16, "per_octave": 2, "fill_batches": fill_batches}
    outputs = map_padded(identity, arrays, **options)
    assert [output.tolist() for output in outputs] == [array.tolist() for array in arrays]
    lengths = [length for _, length in shapes]
    assert set(lengths) == {16, 24, 32, 48, 64, 96, 128, 192, 256}
    assert max(map(lengths.count, lengths)) == shapes_per_bucket


@pytest.mark.parametrize(("batch_length", "rows"), [(50, 1), (104, 1), (190, 2), (10**6, 30)])
def test_rows_follow_the_batch_length_up_to_the_size_of_the_corpus(batch_length, rows):
    plan = plan_epoch(
        np.full(30, 100), [100], batch_length=batch_length, rng=np.random.default_rng(0)
    )
    assert {batch.rows for batch in plan} == {rows}


def test_packed_rows_hold_each_array_once_and_apart():
    arrays = [np.full((length, 2), length, np.float32) for length in (9, 0, 30, 4, 5, 1, 9)]
    rows = []

    def layer(x):
        rows.append(x.segments[0])
        return x.with_values(-x.values)

    outputs = map_packed(layer, arrays, row_length=16, gap=2, shortest=8, per_octave=1)
    for array, output in zip(arrays, outputs, strict=True):
        np.testing.assert_array_equal(output, -array)
    assert sorted(map(len, rows)) == [8, 16, 16, 32]
    for row, step in itertools.product(rows, (1, 2)):
        assert ((row[step:] == row[:-step]) | (row[step:] * row[:-step] == 0)).all()
