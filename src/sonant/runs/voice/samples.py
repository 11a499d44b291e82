"""The validation samples of a voice: attention maps, speech, and doubtful transcripts."""

import heapq
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sonant.errors import AudioError
from sonant.losses.attention_scores import MONOTONIC
from sonant.models.dctts.model import DCTTS
from sonant.records import Utterance
from sonant.reports.charts import attention_picture, spectrogram_picture
from sonant.reports.voice_samples import (
    AttentionMap,
    Sample,
    SuspectTranscript,
    VoiceSamples,
    audio_url,
)
from sonant.synthesis.speech import Speech
from sonant.synthesis.trained import TrainedSynthesizer
from sonant.tasks.reading import read_trimmed
from sonant.tasks.voice import TeacherForced, VoiceData, VoiceTask
from sonant.training import Step

_SAMPLES, _SUSPECTS, _MAX_MAPS = 3, 20, 24
# Checking each transcript takes a third of an epoch, so in a large corpus only the last step does.
_ALWAYS_CHECKED = 2_000
_DEVIATIONS = 5
_DEVIATIONS_IN_MAD = 1.4826


@dataclass
class TeacherSampler:
    """Makes the samples that the report of a teacher's run shows.

    Attributes:
        train: The training utterances, in padded batches.
        shown: The validation utterances or, without any, `train`.
    """

    task: VoiceTask
    synthesizer: TrainedSynthesizer
    train: VoiceData
    shown: VoiceData
    steps: int

    def update(self, step: Step, earlier: VoiceSamples | None) -> VoiceSamples:
        self.synthesizer.network = step.model
        forced = list(itertools.islice(self.task.teacher_force(step.model, self.shown), _SAMPLES))
        maps = [each for each in earlier.maps if each.step < step.number] if earlier else []
        for each in forced[:1]:
            maps.append(AttentionMap(step.number, each.scores["monotonicity"], self._picture(each)))
        if len(maps) > _MAX_MAPS:
            del maps[_MAX_MAPS // 2]
        utterances = self.shown.batches.dataset.utterances
        is_small = len(self.train.texts) <= _ALWAYS_CHECKED
        is_aligned = (step.validation or {}).get("monotonicity", 0) >= MONOTONIC
        is_due = step.number == self.steps or (is_small and is_aligned)
        return VoiceSamples(
            step.number,
            self.shown is not self.train,
            maps,
            speak_samples(self.synthesizer, [utterances[each.number] for each in forced]),
            self._suspects(step.model) if is_due else None,
        )

    def _suspects(self, network: DCTTS) -> list[SuspectTranscript]:
        """Those whose attention strays from the diagonal far more than is typical.

        That finds a transcript that is cut short too, where focus and coverage are as good as ever.
        """
        strays: list[float] = []

        def recorded(each: TeacherForced) -> float:
            strays.append(_off_diagonal(each))
            return strays[-1]

        worst = heapq.nlargest(_SUSPECTS, self.task.teacher_force(network, self.train), recorded)
        typical = np.median(strays)
        spread = _DEVIATIONS_IN_MAD * np.median(np.abs(np.subtract(strays, typical)))
        utterances, suspects = self.train.batches.dataset.utterances, []
        for each in worst:
            if _off_diagonal(each) > typical + _DEVIATIONS * spread:
                row, picture = utterances[each.number], self._picture(each)
                suspects.append(SuspectTranscript(row.id, row.text or "", each.scores, picture))
        return suspects

    def _picture(self, forced: TeacherForced) -> str:
        return attention_picture(forced.attention, 1 / self.train.batches.dataset.inputs_per_second)


def speak_samples(synthesizer: TrainedSynthesizer, utterances: Sequence[Utterance]) -> list[Sample]:
    """The first few utterances, as they were recorded and as the voice says them."""
    rate, hop, samples = synthesizer.sample_rate, synthesizer.spectra.hop, []
    for utterance in utterances[:_SAMPLES]:
        try:
            recording = read_trimmed(utterance, rate)
        except AudioError:  # Its features are cached, so the run can do without the file.
            continue
        sentences = synthesizer.encode(utterance.text or "").sentences
        spoken = list(synthesizer.synthesize([x.ids for x in sentences], speed=1, seed=0))
        speech = Speech.joined(spoken)
        audio = {"Recording": recording, "Voice": speech.samples}
        mels = {name: synthesizer.to_mels(each) for name, each in audio.items()}
        urls = (audio_url(each, rate) for each in audio.values())
        picture = spectrogram_picture(mels, hop / rate)
        samples.append(Sample(utterance.id, utterance.text or "", speech.stopped, picture, *urls))
    return samples


def _off_diagonal(forced: TeacherForced) -> float:
    """The guide's penalty on the average step. The loss is that over the number of symbols."""
    return forced.scores["guide_loss"] * forced.attention.shape[1]
