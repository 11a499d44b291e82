"""The validation samples of a voice: attention maps, speech, and doubtful transcripts."""

import heapq
import itertools

import numpy as np

from sonant.errors import AudioError
from sonant.losses.attention_scores import MONOTONIC
from sonant.models.dctts.model import DCTTS
from sonant.reports.charts import attention_picture, spectrogram_picture
from sonant.reports.voice_samples import (
    AttentionMap,
    Sample,
    SuspectTranscript,
    VoiceSamples,
    audio_url,
)
from sonant.synthesis.synthesizer import BATCH_SIZE, MAX_SYMBOLS, Synthesizer
from sonant.tasks.reading import read_trimmed
from sonant.tasks.voice import TeacherForced, VoiceData, VoiceTask
from sonant.text.symbols import Symbols
from sonant.training import Step

_SAMPLES, _SUSPECTS, _MAX_MAPS = 3, 20, 24
# Checking each transcript takes a third of an epoch, so in a large corpus only the last step does.
_ALWAYS_CHECKED = 2_000
_DEVIATIONS = 5
_DEVIATIONS_IN_MAD = 1.4826


class VoiceSampler:
    """Makes the samples that the report of a run shows.

    Args:
        train: The training utterances, in padded batches.
        valid: Those to show. Without any, training utterances are shown.
    """

    def __init__(
        self,
        network: DCTTS,
        task: VoiceTask,
        *,
        train: VoiceData,
        valid: VoiceData | None,
        symbols: Symbols,
        steps: int,
    ) -> None:
        self._task, self._train, self._shown = task, train, valid or train
        self._synthesizer, self._symbols, self._steps = Synthesizer(network), symbols, steps

    def update(self, step: Step, earlier: VoiceSamples | None) -> VoiceSamples:
        """The samples after a validated step."""
        self._synthesizer.network = step.model
        forced = list(itertools.islice(self._task.teacher_force(step.model, self._shown), _SAMPLES))
        maps = [each for each in earlier.maps if each.step < step.number] if earlier else []
        maps += [
            AttentionMap(step.number, each.scores["monotonicity"], self._picture(each, self._shown))
            for each in forced[:1]
        ]
        if len(maps) > _MAX_MAPS:
            del maps[_MAX_MAPS // 2]
        is_small = len(self._train.texts) <= _ALWAYS_CHECKED
        is_aligned = (step.validation or {}).get("monotonicity", 0) >= MONOTONIC
        is_due = step.number == self._steps or (is_small and is_aligned)
        return VoiceSamples(
            step.number,
            self._shown is not self._train,
            maps,
            [sample for each in forced if (sample := self._sample(each.number))],
            self._suspects(step.model) if is_due else None,
        )

    def _sample(self, index: int) -> Sample | None:
        utterance, synthesizer = self._shown.batches.dataset.utterances[index], self._synthesizer
        rate, hop = synthesizer.network.config.sample_rate, synthesizer.network.config.spectra.hop
        try:
            recording = read_trimmed(utterance, rate)
        except AudioError:  # Its features are cached, so the run can do without the file.
            return None
        sentences = self._symbols.encode_sentences(utterance.text or "", MAX_SYMBOLS).sentences[
            :BATCH_SIZE
        ]
        syntheses = synthesizer.predict_mels([each.ids for each in sentences])
        mels = np.concatenate([each.mels for each in syntheses])
        frames = {"Recording": synthesizer.to_mels(recording), "Voice": mels}
        return Sample(
            utterance.id,
            utterance.text or "",
            all(each.stopped for each in syntheses),
            spectrogram_picture(frames, hop / rate),
            audio_url(recording, rate),
            audio_url(synthesizer.to_samples(mels), rate),
        )

    def _suspects(self, network: DCTTS) -> list[SuspectTranscript]:
        """Those whose attention strays from the diagonal far more than is typical.

        That finds a transcript that is cut short too, where focus and coverage are as good as ever.
        """
        strays: list[float] = []

        def recorded(each: TeacherForced) -> float:
            strays.append(_off_diagonal(each))
            return strays[-1]

        worst = heapq.nlargest(
            _SUSPECTS, self._task.teacher_force(network, self._train), key=recorded
        )
        typical = np.median(strays)
        spread = _DEVIATIONS_IN_MAD * np.median(np.abs(np.subtract(strays, typical)))
        utterances = self._train.batches.dataset.utterances
        return [
            SuspectTranscript(
                utterances[each.number].id,
                utterances[each.number].text or "",
                each.scores,
                self._picture(each, self._train),
            )
            for each in worst
            if _off_diagonal(each) > typical + _DEVIATIONS * spread
        ]

    def _picture(self, forced: TeacherForced, data: VoiceData) -> str:
        dataset = data.batches.dataset
        return attention_picture(forced.attention, 1 / dataset.inputs_per_second)


def _off_diagonal(forced: TeacherForced) -> float:
    """The guide's penalty on the average step. The loss is that over the number of symbols."""
    return forced.scores["guide_loss"] * forced.attention.shape[1]
