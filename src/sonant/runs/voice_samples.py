"""Choosing and making what the report of a voice shows."""

import heapq
import itertools

import numpy as np

from sonant.errors import AudioError
from sonant.losses.attention_scores import MONOTONIC
from sonant.models.dctts.model import DCTTS
from sonant.reports.pictures import attention_picture, spectrogram_picture
from sonant.reports.voice_samples import AttentionMap, Sample, Suspect, VoiceSamples, playable
from sonant.runs.voice_corpus import read_speech
from sonant.synthesis.synthesizer import MAX_SYMBOLS, ROWS, Synthesizer
from sonant.tasks.voice import Followed, Transcribed, VoiceTask
from sonant.text.symbols import Symbols
from sonant.training import Step

_SAMPLES, _SUSPECTS, _MAX_MAPS = 3, 20, 24
# Following a corpus takes a third of an epoch, so a large one is followed at the last step only.
_ALWAYS_FOLLOWED = 2_000
_DEVIATIONS = 5
_DEVIATIONS_IN_MAD = 1.4826


class Curator:
    """Keeps the gallery of a run up to date.

    Args:
        train: The training utterances, in padded batches.
        valid: Those to show. Without any, training utterances are shown.
    """

    def __init__(
        self,
        network: DCTTS,
        task: VoiceTask,
        train: Transcribed,
        valid: Transcribed | None,
        symbols: Symbols,
        steps: int,
    ) -> None:
        self._task, self._train, self._shown = task, train, valid or train
        self._speaker, self._symbols, self._steps = Synthesizer(network), symbols, steps

    def updated(self, step: Step, earlier: VoiceSamples | None) -> VoiceSamples:
        """The gallery after a validated step."""
        self._speaker.network = step.model
        followed = list(itertools.islice(self._task.follow(step.model, self._shown), _SAMPLES))
        maps = [each for each in earlier.maps if each.step < step.number] if earlier else []
        maps += [
            AttentionMap(step.number, each.scores["monotonicity"], self._picture(each, self._shown))
            for each in followed[:1]
        ]
        if len(maps) > _MAX_MAPS:
            del maps[_MAX_MAPS // 2]
        is_small = len(self._train.texts) <= _ALWAYS_FOLLOWED
        is_aligned = (step.validation or {}).get("monotonicity", 0) >= MONOTONIC
        is_due = step.number == self._steps or (is_small and is_aligned)
        return VoiceSamples(
            step.number,
            self._shown is not self._train,
            maps,
            [sample for each in followed if (sample := self._sample(each.number))],
            self._suspects(step.model) if is_due else None,
        )

    def _sample(self, index: int) -> Sample | None:
        utterance, speaker = self._shown.batches.clips.utterances[index], self._speaker
        rate, hop = speaker.network.config.sample_rate, speaker.network.config.spectra.hop
        try:
            recording = read_speech(utterance, rate)
        except AudioError:  # Its features are cached, so the run can do without the file.
            return None
        sentences = self._symbols.read(utterance.text or "", MAX_SYMBOLS).sentences[:ROWS]
        said = speaker.say([each.ids for each in sentences])
        mels = np.concatenate([each.mels for each in said])
        frames = {"Recording": speaker.to_mels(recording), "Voice": mels}
        return Sample(
            utterance.id,
            utterance.text or "",
            all(each.stopped for each in said),
            spectrogram_picture(frames, hop / rate),
            playable(recording, rate),
            playable(speaker.to_samples(mels), rate),
        )

    def _suspects(self, network: DCTTS) -> list[Suspect]:
        """Those whose attention strays from the diagonal far more than is typical.

        That finds a transcript that is cut short too, where focus and coverage are as good as ever.
        """
        strays: list[float] = []

        def noted(each: Followed) -> float:
            strays.append(_stray(each))
            return strays[-1]

        worst = heapq.nlargest(_SUSPECTS, self._task.follow(network, self._train), key=noted)
        typical = np.median(strays)
        spread = _DEVIATIONS_IN_MAD * np.median(np.abs(np.subtract(strays, typical)))
        utterances = self._train.batches.clips.utterances
        return [
            Suspect(
                utterances[each.number].id,
                utterances[each.number].text or "",
                each.scores,
                self._picture(each, self._train),
            )
            for each in worst
            if _stray(each) > typical + _DEVIATIONS * spread
        ]

    def _picture(self, followed: Followed, data: Transcribed) -> str:
        clips = data.batches.clips
        return attention_picture(followed.attention, 1 / clips.inputs_per_second)


def _stray(followed: Followed) -> float:
    """The guide's penalty on the average step. The loss is that over the number of symbols."""
    return followed.scores["guide_loss"] * followed.attention.shape[1]
