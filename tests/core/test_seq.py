import jax.numpy as jnp
import numpy as np
import pytest

from sonant.core import Seq


def test_derived_fields_of_packed_rows_with_holes():
    segments = jnp.array([[0, 1, 1, 0, 1, 2, 2, 0], [7, 0, 0, 3, 3, 3, 0, 0], [0] * 8])
    x = Seq(jnp.where(segments > 0, jnp.arange(8.0)[None], jnp.nan), segments)
    assert x.lengths.tolist() == [5, 4, 0]
    assert np.argwhere(x.starts).tolist() == [[0, 1], [0, 5], [1, 0], [1, 3]]
    assert x.positions.tolist() == [[0, 0, 1, 0, 2, 0, 1, 0], [0, 0, 0, 0, 1, 2, 0, 0], [0] * 8]
    assert x.utterance_sum(x.values)[x.mask].tolist() == [7, 7, 7, 11, 11, 0, 12, 12, 12]


def test_from_lengths_pads_on_the_right():
    x = Seq.from_lengths(np.full((2, 3), np.inf), [2, 0])
    assert x.cleaned().tolist() == [[np.inf, np.inf, 0], [0, 0, 0]]
    assert Seq.from_lengths(np.ones((2, 3))).lengths.tolist() == [3, 3]


@pytest.mark.parametrize("lengths", [[1], [1, 4], [-1, 2]])
def test_bad_lengths_are_named(lengths):
    with pytest.raises(ValueError, match="lengths"):
        Seq.from_lengths(np.ones((2, 3)), lengths)


def test_bad_segments_are_named():
    with pytest.raises(ValueError, match="segments"):
        Seq(jnp.ones((2, 3)), jnp.ones((3, 2), int))
