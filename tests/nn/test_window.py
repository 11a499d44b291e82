import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sonant.nn import Seq, Window

WINDOWS = [
    Window(10, 5),
    Window(2, 3),
    Window.centred(3, 2),
    Window.centred(4),
    Window(3, 2, (2, 0)),
]


@pytest.mark.parametrize("window", WINDOWS)
def test_windows_of_every_length_equal_brute_force(window):
    lengths = np.arange(window.size + 2 * window.stride + 1)

    @jax.jit
    def run(values):
        x = Seq.from_lengths(values, lengths)
        return window.output(x, window.unfold(x)), window.unfold(x), jnp.stack(window.taps(x), 2)

    unfolded, windows, taps = run(np.tile(np.arange(1.0, len(lengths)), (len(lengths), 1)))
    np.testing.assert_array_equal(taps, windows)
    for length, values, valid in zip(
        lengths, np.asarray(unfolded.values), np.asarray(unfolded.segments) > 0, strict=True
    ):
        padded = np.pad(np.arange(1.0, length + 1), window.padding).tolist()
        starts = range(0, len(padded) - window.size + 1, window.stride)
        assert values[valid].tolist() == [padded[at : at + window.size] for at in starts]
        assert window.output_length(length) == len(starts)


@pytest.mark.parametrize("first", WINDOWS)
@pytest.mark.parametrize("second", WINDOWS)
def test_a_chain_has_the_length_of_its_parts(first, second):
    for length in range(120):
        expected = second.output_length(first.output_length(length))
        assert first.then(second).output_length(length) == expected
