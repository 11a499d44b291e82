"""Training the teacher of a voice, with guided attention."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, NamedTuple

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Float

from sonant.batching.padding import fill_rows
from sonant.core import Noise, Ratio, Seq
from sonant.core.compiler import jit
from sonant.losses import guided_attention_loss, masked_cross_entropy, masked_l1
from sonant.losses.attention_scores import MONOTONIC, score_attention, utterance_shares
from sonant.models.dctts.model import DCTTS, STOP_STEPS
from sonant.tasks.batches import NO_LABELS, Batches, Layout
from sonant.tasks.protocol import Batch

_STEPS_TO_ALIGN = 1_000
_Weight = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class VoiceLossConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The recipe `voice-small` explains each field."""

    guide_weight: _Weight
    guide_width: Annotated[float, msgspec.Meta(gt=0, le=10)]
    stop_weight: _Weight


class VoiceBatch(NamedTuple):
    """Rows of a batch. An utterance has the same segment number in both."""

    text: Seq
    steps: Seq


class TeacherForced(NamedTuple):
    """What a model predicts for an utterance, by its number, given its true earlier steps."""

    number: int
    scores: dict[str, float]
    attention: Float[np.ndarray, "steps symbols"]


class VoiceData:
    """Batches of spectra, with the symbols of each utterance. Packed texts lie `gap` apart."""

    def __init__(self, batches: Batches, texts: Sequence[Sequence[int]], gap: int) -> None:
        self.batches, self.texts, self._gap = batches, texts, gap
        self._steps = batches.dataset.lengths[:, 0]
        self._text_sizes = np.array([len(each) + gap for each in texts])

    def load(self, layout: Layout, wanted: range) -> VoiceBatch:
        steps, texts = self.batches.load(layout, wanted, lambda n, _: np.array(self.texts[n]))
        return VoiceBatch(self.fill_text(texts, layout, like=NO_LABELS), steps)

    def fill_text(
        self, rows: Sequence[Sequence[np.ndarray]], layout: Layout, *, like: np.ndarray
    ) -> Seq:
        """Rows of arrays with an item for each symbol, in a length that the layout decides."""
        length, packed = self._text_sizes[self._steps <= layout.length].max(), self.batches.packed
        if packed:
            densest = np.ceil(layout.length * (self._text_sizes / self._steps).max())
            length = int(min(densest, length * self.batches.segments))
        return fill_rows(rows, length, like=like, packed=packed, gap=self._gap)


class VoiceTask:
    """L1 on mels and on magnitudes, cross entropy for stopping, and the guided attention loss.

    Each utterance counts alike, whatever its length, as the guided attention loss has it.
    """

    def __init__(self, train: VoiceData, valid: VoiceData | None, config: VoiceLossConfig) -> None:
        self._train, self._valid, self._config = train, valid, config
        self._predict = jit(self._by_row)

    def batches(self) -> Iterator[Batch]:
        return self._train.batches.loaded_by(self._train.load)

    def loss(self, model: DCTTS, arrays: VoiceBatch, noise: Noise) -> dict[str, Ratio | Array]:
        terms, _ = self._terms(model, arrays, noise)
        return terms | self._train.batches.padding_terms(arrays.steps)

    def validate(self, model: DCTTS) -> dict[str, float]:
        if self._valid is None:
            return {}
        scores = [each.scores for each in self.teacher_force(model, self._valid)]
        names = scores[0] if scores else ()
        return {name: float(np.mean([each[name] for each in scores])) for name in names}

    def diagnose(self, step: int, recent: Mapping[str, float]) -> str | None:
        if step < _STEPS_TO_ALIGN or recent["monotonicity"] >= MONOTONIC:
            return None
        return (
            f"After {step:,} steps attention is not monotonic: it crosses "
            f"{recent['monotonicity']:.0%} of a text, with a focus of {recent['focus']:.2f}. Until "
            "it is, the voice cannot be understood. Likely causes: transcripts that are not those "
            "of the audio, several speakers, long pauses, or too low a loss.guide_weight."
        )

    def teacher_force(self, model: DCTTS, data: VoiceData) -> Iterator[TeacherForced]:
        """Each utterance of some padded batches once, without noise."""
        for layout in data.batches.one_epoch():
            arrays = data.load(layout, range(len(layout.rows)))
            scores, attention = jax.device_get(self._predict(model, arrays))
            for row, items in enumerate(layout.rows):
                if num_steps := int(arrays.steps.lengths[row]):
                    [(index, _)] = items
                    own = {name: float(values[row]) for name, values in scores.items()}
                    num_symbols = len(data.texts[index])
                    yield TeacherForced(index, own, attention[row, :num_steps, :num_symbols])

    def _by_row(self, model: DCTTS, arrays: VoiceBatch) -> tuple[dict[str, Array], Array]:
        def alone(row: VoiceBatch) -> tuple[dict[str, Array], Array]:
            terms, attention = self._terms(model, jax.tree.map(lambda a: a[None], row), None)
            del terms["loss"]
            return {name: term.mean() for name, term in terms.items()}, attention[0]

        return jax.vmap(alone)(arrays)

    def _terms(
        self, model: DCTTS, arrays: VoiceBatch, noise: Noise | None
    ) -> tuple[dict[str, Ratio], Array]:
        config, spectra, text = self._config, model.config.spectra, arrays.text
        mels, magnitudes = spectra.split(arrays.steps)
        predicted = model(text, mels, noise)
        vocoded = model.vocoder(mels.with_values(mels.values[..., : spectra.num_mels]))
        shares, count = utterance_shares(mels), mels.starts.sum(dtype=jnp.float32)
        is_end = mels.positions >= mels.utterance_sum(mels.mask.astype(jnp.int32)) - STOP_STEPS

        def l1(found: Seq, wanted: Seq) -> Array:
            return masked_l1.ratio(found, wanted, shares[..., None]).total / found.values.shape[2]

        attention = predicted.attention
        mel, vocoder = l1(predicted.mels, mels), l1(vocoded, magnitudes)
        stop = masked_cross_entropy.ratio(predicted.stop, is_end.astype(jnp.int32), shares).total
        guide = guided_attention_loss.ratio(attention, mels, text, config.guide_width).total
        scores = score_attention(attention, mels, text)._asdict()
        totals = {
            "loss": mel + vocoder + config.stop_weight * stop + config.guide_weight * guide,
            "mel_loss": mel,
            "vocoder_loss": vocoder,
            "stop_loss": stop,
            "guide_loss": guide,
            **{name: values.sum() for name, values in scores.items()},
        }
        return {name: Ratio(total, count) for name, total in totals.items()}, attention
