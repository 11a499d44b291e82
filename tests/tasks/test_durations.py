"""Durations from attention and sound, against brute force and planted alignments."""

import itertools

import numpy as np
import pytest

from sonant.tasks.durations import Clip, best_path, find_durations, fit_gaussians, states_of
from sonant.text.symbols import Role

ROLES = [Role.PAUSE] * 4 + [Role.SPACE, Role.MODIFIER] + [Role.SOUND] * 6
START, END, COMMA, SPACE, STRESS = 1, 2, 3, 4, 5


@pytest.mark.parametrize("seed", range(8))
def test_the_path_is_the_best_of_all(seed):
    states = states_of([START, 6, SPACE, STRESS, 7, COMMA, SPACE, 6, END], ROLES)
    assert states.places.tolist() == [0, 1, 1, 2, 4, 4, 5, 7, 7, 8]
    frames = states.fewest_frames + seed // 2
    scores = np.random.default_rng(seed).normal(0, 40, (frames, len(states.places)))

    def total(path):
        return scores[range(frames), path].sum() - states.costs[list(set(path))].sum()

    needed = set(np.flatnonzero(~states.is_optional))
    paths = itertools.combinations_with_replacement(range(len(states.places)), frames)
    assert tuple(best_path(scores, states)) == max((x for x in paths if needed <= {*x}), key=total)


def planted(rng, sounds, *, has_attention):
    """A clip whose attention is coarse and runs a symbol ahead, and its true durations."""
    ids, durations = [START], [rng.integers(2, 6)]
    for sound in rng.permutation(6) + 6:
        gap = [(STRESS, 0), (SPACE, 0), (COMMA, rng.integers(5, 30))][rng.integers(3)]
        ids, durations = [*ids, sound, gap[0]], [*durations, rng.integers(3, 12), gap[1]]
    ids[-1], durations[-1] = END, 4
    places = np.repeat(np.arange(len(ids)), durations)
    features = sounds[np.array(ids)[places]] + rng.normal(0, 0.3, (len(places), 8))
    peaks = (np.repeat(places[::4], 4)[: len(places)] + 1).clip(max=len(ids) - 1)
    attention = np.eye(len(ids))[peaks] if has_attention else None
    return Clip(states_of(ids, ROLES), features, attention), durations


@pytest.mark.parametrize("has_attention", [True, False])
def test_planted_durations_are_found_to_the_frame(has_attention):
    rng = np.random.default_rng(0)
    sounds = rng.normal(size=(len(ROLES), 8)) * (np.array(ROLES) == Role.SOUND)[:, None]
    clips = [planted(rng, sounds, has_attention=has_attention) for _ in range(40)]
    gaussians = fit_gaussians([clip for clip, _ in clips], len(ROLES))
    exact = [find_durations(clip, gaussians).tolist() == true for clip, true in clips]
    assert np.mean(exact) >= 0.9


def test_attention_decides_what_the_sound_cannot():
    ids, features = [START, 6, 7, 8, 9, 10, 11, 6, 7, END], np.zeros((60, 2))
    found = {}
    for slow in (1, 8):
        places = np.repeat(np.arange(10), np.where(np.arange(10) == slow, 42, 2))
        clip = Clip(states_of(ids, ROLES), features, np.eye(10)[places])
        gaussians = fit_gaussians([clip], len(ROLES))
        same = gaussians._replace(variances=np.ones_like(gaussians.variances))
        found[slow] = find_durations(clip, same).argmax()
    assert found[1] <= 3 < 6 <= found[8]
