"""Training the student of a voice, on known durations and pitch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sonant.core import Noise, Ratio, Seq, WeightedSum
from sonant.core.compiler import jit
from sonant.losses import masked_l1
from sonant.models.fastpitch.model import FRAME_SIZE, FRAMES_PER_STEP, FastPitch, describe_frames
from sonant.tasks.batches import NO_LABELS, Layout
from sonant.tasks.protocol import Batch, Task
from sonant.tasks.voice import VoiceData
from sonant.text.symbols import Role

_WEIGHTS = {"mel_loss": 1.0, "vocoder_loss": 1.0, "duration_loss": 0.2, "pitch_loss": 0.1}
_MOST_CUT_WORDS = 3
# After a cut in running speech, the windows of so many steps still hold the word before.
_MIXED_STEPS = 2


class Prosody(NamedTuple):
    """Of one utterance: the frames of each symbol, and the scaled pitch of each frame."""

    durations: Int[np.ndarray, " symbols"]
    pitch: Float[np.ndarray, " frames"]


class Example(NamedTuple):
    """An aligned utterance. Only the steps that are `scored` count in the loss of the mels."""

    ids: Int[np.ndarray, " symbols"]
    prosody: Prosody
    steps: Float[np.ndarray, "steps values"]
    scored: Float[np.ndarray, " steps"]


class StudentBatch(NamedTuple):
    """Rows of a batch. The first three have an item for each symbol, and the rest for each step."""

    text: Seq
    durations: Seq
    pitch: Seq
    frames: Seq
    steps: Seq
    scored: Seq


class StudentData:
    """Batches of aligned utterances, some of which are cut down to a few words.

    Args:
        prosody: For each utterance of `data`. One with no frames is left out.
        roles: That of each symbol.
        cut_share: The chance that an utterance is cut, in an epoch.
    """

    def __init__(
        self,
        data: VoiceData,
        prosody: Sequence[Prosody],
        roles: Sequence[Role],
        *,
        cut_share: float = 0,
        seed: int = 0,
    ) -> None:
        self.batches, self._data, self._prosody = data.batches, data, prosody
        self._roles, self._cut_share, self._seed = np.array(roles), cut_share, seed
        nothing = np.zeros(0, np.float32)
        frames = np.zeros((0, FRAMES_PER_STEP, FRAME_SIZE), np.float32)
        self._empty = NO_LABELS, nothing, nothing, frames, data.batches.dataset.empty, nothing

    def load(self, layout: Layout, wanted: range) -> StudentBatch:
        rows = [[self._arrays(n, layout.epoch) for n, _ in row] for row in layout.select(wanted)]
        fills = [self._data.fill_text] * 3 + [self.batches.fill] * 3
        return StudentBatch._make(
            fill([[each[field] for each in row] for row in rows], layout, like=like)
            for field, (fill, like) in enumerate(zip(fills, self._empty, strict=True))
        )

    def _arrays(self, index: int, epoch: int) -> tuple[np.ndarray, ...]:
        """The fields of a batch, for one utterance."""
        steps, prosody = self.batches.dataset.load(index, 0), self._prosody[index]
        if steps is None or FRAMES_PER_STEP * len(steps) != len(prosody.pitch):
            return self._empty
        example = Example(np.array(self._data.texts[index]), prosody, steps, np.ones(len(steps)))
        rng = np.random.default_rng([self._seed, epoch, index])
        if rng.random() < self._cut_share:
            example = cut_phrase(example, self._roles[example.ids], rng)
        durations, frame_pitch = example.prosody
        places = np.repeat(np.arange(len(durations)), durations)
        pitch = np.bincount(places, frame_pitch, len(durations)) / np.maximum(durations, 1)
        frames = describe_frames(durations, pitch, frame_pitch)
        return example.ids, durations, pitch, frames, example.steps, example.scored


def cut_phrase(
    example: Example, roles: Int[np.ndarray, " symbols"], rng: np.random.Generator
) -> Example:
    """The last few words before a punctuation mark, after the silence that starts the utterance.

    A word that is said alone is drawn out as the last of a phrase is. One from the middle of a
    phrase would teach the voice to rush it.
    """
    ids, (durations, pitch), steps, _ = example
    is_gap = np.isin(roles, (Role.PAUSE, Role.SPACE))
    follows_word = np.r_[False, ~is_gap[:-1]]
    marks = np.flatnonzero((roles == Role.PAUSE) & follows_word)
    if not len(marks):
        return example
    mark = rng.choice(marks)
    starts = np.flatnonzero(~is_gap & ~follows_word)
    first = rng.choice(starts[starts < mark][-_MOST_CUT_WORDS:])
    edges = np.r_[0, np.cumsum(durations)] // FRAMES_PER_STEP
    lead, start, end = edges[1], edges[first], edges[mark + 1]
    if end - start <= _MIXED_STEPS:
        return example
    kept = np.r_[0:lead, start:end]
    frames = (FRAMES_PER_STEP * kept[:, None] + np.arange(FRAMES_PER_STEP)).ravel()
    symbols = np.unique(np.r_[0, first : mark + 1, len(ids) - 1])
    # Steps are cut whole, so a frame of the word before may come along. The silence takes it.
    places = np.repeat(np.arange(len(ids)), durations)[frames]
    own = np.bincount(np.where(places < first, 0, places), minlength=len(ids))[symbols]
    scored = np.ones(len(kept))
    last_sound = np.flatnonzero(roles[:first] == Role.SOUND).max(initial=-1)
    scored[lead : lead + _MIXED_STEPS] = durations[last_sound + 1 : first].any()
    return Example(ids[symbols], Prosody(own, pitch[frames]), steps[kept], scored)


class StudentTask(Task):
    """L1 on mels, on magnitudes, on log durations and on pitch."""

    def __init__(self, train: StudentData, valid: StudentData | None) -> None:
        self._train, self._valid, self._score = train, valid, jit(_terms)

    def batches(self) -> Iterator[Batch]:
        return self._train.batches.loaded_by(self._train.load)

    def loss(
        self, model: FastPitch, arrays: StudentBatch, noise: Noise
    ) -> dict[str, Ratio | WeightedSum | Array]:
        terms = _terms(model, arrays, noise)
        loss = sum((weight * terms[name] for name, weight in _WEIGHTS.items()), WeightedSum(()))
        return {"loss": loss, **terms, **self._train.batches.padding_terms(arrays.steps)}

    def validate(self, model: FastPitch) -> dict[str, float]:
        if (data := self._valid) is None:
            return {}
        batches = (data.load(each, range(len(each.rows))) for each in data.batches.one_epoch())
        scores = [self._score(model, arrays) for arrays in batches]
        totals = jax.tree.map(lambda *parts: sum(parts), *scores)
        return {name: float(totals[name].mean()) for name in _WEIGHTS if totals[name].weight}


def _terms(model: FastPitch, arrays: StudentBatch, noise: Noise | None = None) -> dict[str, Ratio]:
    spectra, durations = model.config.spectra, arrays.durations.values
    mels, magnitudes = spectra.split(arrays.steps)
    encoded = model.encode_text(arrays.text, noise)
    predicted = model.decode(encoded.symbols, arrays.frames, noise)
    vocoded = model.vocoder(mels.with_values(mels.values[..., : spectra.num_mels]))
    return {
        "mel_loss": masked_l1.ratio(predicted, mels, arrays.scored.values[..., None]),
        "vocoder_loss": masked_l1.ratio(vocoded, magnitudes),
        "duration_loss": masked_l1.ratio(encoded.log_durations, jnp.log1p(durations)),
        "pitch_loss": masked_l1.ratio(encoded.pitch, arrays.pitch, durations > 0),
    }
