import numpy as np
import pytest

from sonant.tasks.perturbation import blended, warped


@pytest.mark.parametrize("count", [2, 9, 500])
def test_a_warp_keeps_the_ends_and_the_order_and_bounds_the_pace(count):
    times = np.arange(count, dtype=np.float32)[:, None]
    heard = warped(times, 0.25, np.random.default_rng(count))[:, 0]
    assert (heard.dtype, len(heard), heard[0]) == (np.float32, count, 0)
    assert heard[-1] == pytest.approx(count - 1)
    paces = np.diff(heard)
    assert paces.min() > 0
    assert (1.3 if count == 500 else 0.999) < paces.max() / paces.min() <= 1.25 / 0.75


def test_a_blend_takes_one_share_of_another_utterance_in_a_loop():
    own, other = np.ones((7, 1), np.float32), np.array([[1], [11], [21]], np.float32)
    added = blended(own, other, 0.3, np.random.default_rng(0))[:, 0] - 1
    np.testing.assert_array_equal(added[:4], added[3:])
    np.testing.assert_allclose(np.sort(added[:3]) / added.max(), [0, 0.5, 1], atol=1e-6)
    assert 0 < added.max() <= 0.3 * 20


def test_too_few_frames_are_left_as_they_are():
    rng, one = np.random.default_rng(0), np.ones((1, 4), np.float32)
    np.testing.assert_array_equal(blended(warped(one, 0.25, rng), one[:0], 0.3, rng), one)
    assert warped(one[:0], 0.25, rng).shape == (0, 4)
