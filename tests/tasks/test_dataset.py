import numpy as np

from sonant.tasks.dataset import vary_edges


def test_only_the_quiet_at_the_ends_is_cut_off_or_softened():
    rng = np.random.default_rng(0)
    clip = rng.normal(0, np.repeat([1e-3, 0.1, 1e-3, 0.1, 1e-3], 1_600)).astype(np.float32)
    clip[[1_599, 6_399]] = 0
    lengths, softened = [], 0
    for _ in range(200):
        varied = vary_edges(clip, 16_000, share=0.5, rng=rng)
        assert clip[1_600:6_400].tobytes() in varied.tobytes() and varied.dtype == np.float32
        lengths.append(len(varied))
        softened += len(varied) == 8_000 and abs(varied[0]) < abs(clip[0])
    shares = [lengths.count(length) / 200 for length in (8_000, 6_400, 4_800)]
    np.testing.assert_allclose([*shares, softened / 200], np.array([9, 6, 1, 3]) / 16, atol=0.08)


def test_a_clip_with_no_sound_is_left_alone():
    for clip in (np.zeros(0, np.float32), np.ones(999, np.float32)):
        assert vary_edges(clip, 16_000, share=1, rng=np.random.default_rng(0)) is clip
