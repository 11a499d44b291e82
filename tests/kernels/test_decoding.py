import jax
import numpy as np
import pytest
import torch

from sonant.kernels.decoding import PackedMemory, cached_attention


def attend(query, key, value):
    """By PyTorch, for arrays `[time, heads, size]`."""
    arrays = (
        torch.tensor(each, dtype=torch.float64).swapaxes(0, 1) for each in (query, key, value)
    )
    return torch.nn.functional.scaled_dot_product_attention(*arrays).swapaxes(0, 1).numpy()


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize(("frames", "size"), [(150, 64), (9, 5), (64, 80)])
def test_cross_attention(instruction_set, int8, frames, size):
    rng, options = np.random.default_rng(0), {"instruction_set": instruction_set}
    # Channels with offsets and ranges of their own, which one scale for all would lose.
    key, value = rng.normal(size=(2, 3, frames, 2, size)) * rng.uniform(0.1, 1.5, size) + 20
    query = rng.normal(size=(3, 9, 2, size))
    has_frame, has_query = rng.random((3, frames)) < 0.8, rng.random((3, 9)) < 0.85
    has_frame[2] = False
    key[~has_frame], value[~has_frame], query[~has_query] = np.nan, np.nan, np.nan
    memory = PackedMemory.pack(key, value, has_frame, int8=int8, **options)
    context, weights = map(np.asarray, memory.attend(query, has_query, **options))
    for row in range(2):
        queries, seen = has_query[row], has_frame[row]
        expected = attend(query[row, queries], key[row, seen], value[row, seen])
        np.testing.assert_allclose(context[row, queries], expected, atol=0.04 if int8 else 3e-4)
        np.testing.assert_allclose(weights[row][:, queries][..., seen].sum(-1), 1, atol=1e-5)
    assert not context[~has_query].any() and not context[2].any() and not weights[2].any()
    only_last = has_query & (np.arange(9) == 8)
    alone = np.asarray(memory.attend(query, only_last, **options)[0])
    assert only_last[:2].any() and np.array_equal(alone[only_last], context[only_last])


def test_a_value_that_is_not_finite_is_not_rounded_away(built):
    key, value = np.ones((2, 1, 4, 1, 8), np.float32)
    key[0, 2, 0, 3] = np.nan
    memory = PackedMemory.pack(key, value, np.ones((1, 4), int), int8=True)
    assert np.isnan(memory.attend(value[:, :1], np.ones((1, 1), int))[0]).all()


def cache_step(frames, valid, entries, lengths, origins, **options):
    arrays = {"entries": entries, "lengths": np.int32(lengths), "origins": np.int32(origins)}
    step = jax.jit(lambda frames, arrays: cached_attention(frames, valid, **arrays, **options))
    return map(np.asarray, step(tuple(frames), arrays))


def test_cached_attention_reads_each_position_from_its_origin(instruction_set):
    rng, heads, size = np.random.default_rng(0), 2, 21
    entries = rng.normal(size=(5, 2, 2, 2, heads * size)).astype(np.float32)
    frames = rng.normal(size=(3, 2, 3, heads, size)).astype(np.float32)
    valid, origins = np.array([[1, 0, 1], [1, 1, 1]]), np.array([[1, 0, 1, 0, 0], [0, 0, 1, 1, 1]])
    options = {"layer": 1, "instruction_set": instruction_set}
    context, after = cache_step(frames, valid, entries, [[0, 0], [3, 3]], origins, **options)
    for row, new in enumerate([[0, 2], [0, 1]]):
        past = entries[np.arange(3), 1, origins[row, :3]].reshape(3, 2, heads, size)
        key, value = np.concatenate([past.swapaxes(0, 1), frames[1:, row, new]], axis=1)
        for count, frame in enumerate(new, 4):
            expected = attend(frames[0, row, [frame]], key[:count], value[:count])
            np.testing.assert_allclose(context[row, [frame]], expected, atol=1e-5)
        assert np.array_equal(after[3:, 1, row, 0], key[3:].reshape(2, -1))
    assert not context[0, 1].any() and np.isnan(context[1, 2]).all()
    assert np.array_equal(after[:, 0], entries[:, 0]) and np.array_equal(after[:3], entries[:3])


def test_an_origin_outside_the_batch_is_refused(built):
    frames, entries = np.ones((3, 1, 1, 1, 4), np.float32), np.ones((2, 1, 1, 2, 4), np.float32)
    with pytest.raises(jax.errors.JaxRuntimeError, match="names a row that it lacks"):
        list(cache_step(frames, np.ones((1, 1)), entries, [[1]], [[1, 0]], layer=0))
