"""However audio is divided into blocks, cutting it gives plain slices of the whole."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sonant.audio.chunks import cut_chunks, cut_frames, cut_spans


def random_recordings(seed):
    """Samples and their blocks. Either may be empty, and so may any one block."""
    rng = np.random.default_rng(seed)
    for _ in range(300):
        samples = np.arange(rng.integers(60), dtype=np.float32)
        blocks = np.split(samples, np.sort(rng.integers(len(samples) + 1, size=rng.integers(12))))
        yield rng, samples, iter(blocks if len(samples) else blocks[1:])


@pytest.mark.parametrize("has_options", [False, True])
def test_chunks_are_slices(has_options):
    for rng, samples, blocks in random_recordings(seed=0):
        hop, size, whole = np.sort(rng.integers(1, 25, 3)).tolist()
        if has_options:
            chunks = list(cut_chunks(blocks, size, hop=hop, whole=whole))
        else:
            chunks, hop, whole = list(cut_chunks(blocks, size)), size, size
        is_cut = len(samples) > whole
        starts = list(range(0, len(samples) - size + hop, hop)) if is_cut else [0]
        assert [chunk.start for chunk in chunks] == starts
        assert [chunk.is_last for chunk in chunks] == [start == starts[-1] for start in starts]
        for chunk in chunks:
            assert_array_equal(chunk.samples, samples[chunk.start :][: size if is_cut else None])


def test_spans_are_slices_even_if_they_overlap_or_pass_the_end():
    for rng, samples, blocks in random_recordings(seed=1):
        starts = np.sort(rng.integers(70, size=rng.integers(8))).tolist()
        spans = [(start, start + int(rng.integers(30))) for start in starts]
        for found, (start, stop) in zip(cut_spans(blocks, spans), spans, strict=True):
            assert_array_equal(found, samples[start:stop])


def test_no_more_blocks_are_read_than_are_needed():
    blocks = iter(np.zeros((100, 10), np.float32))
    next(cut_chunks(blocks, 25))
    next(cut_spans(blocks, [(5, 20)]))
    assert len(list(blocks)) == 100 - 3 - 2


def test_frames_leave_out_the_remainder():
    samples = np.arange(10).reshape(2, 5)
    assert cut_frames(samples, 2).tolist() == [[[0, 1], [2, 3]], [[5, 6], [7, 8]]]
    assert cut_frames(samples, 6).shape == (2, 0, 6)
