"""Joining utterances to fill the windows of an encoder-decoder, and finding their language.

A window costs the same however little it holds, so short clips alone would waste most of a run.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from sonant.audio import read_utterance
from sonant.audio.chunks import Samples
from sonant.decode.prompts import PromptFormat
from sonant.errors import CorpusError, UsageError, note
from sonant.recognition.recognizer import Recognizer
from sonant.records import Utterance
from sonant.runs.adapting.references import transcribe
from sonant.runs.data import MeasuredCorpus
from sonant.runs.problems import Problems
from sonant.text.languages import find_english

# One window in so many has a single utterance, so that the model also meets short clips.
_SINGLE_EVERY = 4
# Restyling adds punctuation, so a text is held to this share of what the decoder takes.
_TOKEN_SHARE = 0.75
_PREFIX_TOKENS = 5
_DETECTED_WINDOWS = 3


class Windows:
    """A corpus whose every utterance is one or more of `corpus`, in one language.

    Which are joined follows from their ids alone.

    Args:
        size: The most samples in a window.
        count_tokens: Those of a text.
        style_of: Only utterances for which it gives the same are joined.
    """

    def __init__(
        self,
        corpus: MeasuredCorpus,
        *,
        size: int,
        max_tokens: int,
        count_tokens: Callable[[str], int],
        style_of: Callable[[Utterance], object],
        problems: Problems,
    ) -> None:
        tokens = np.array([count_tokens(each.text or "") for each in corpus.utterances])
        fits = tokens <= max_tokens - _PREFIX_TOKENS
        reason = f"transcribed in more than the model's {max_tokens} tokens"
        problems.left_out(corpus.select(~fits).utterances, len(fits), reason)
        if not fits.any():
            raise CorpusError("Every transcript is too long for the model. Cut the recordings up.")
        groups: dict[object, list[list[int]]] = defaultdict(list)
        utterances, lengths = corpus.utterances, corpus.num_samples
        for index in sorted(np.flatnonzero(fits).tolist(), key=lambda n: _digest(utterances[n])):
            own = groups[utterances[index].language, style_of(utterances[index])]
            joined = [*own[-1], index] if len(own) % _SINGLE_EVERY else None
            is_full = not joined or tokens[joined].sum() > _TOKEN_SHARE * max_tokens
            if is_full or lengths[joined].sum() > size:
                own.append([])
            own[-1].append(index)
        every = [group for own in groups.values() for group in own]
        members = [[utterances[index] for index in group] for group in every]
        self._members = {each[0].id: each for each in members}
        totals = np.array([lengths[group].sum() for group in every], np.int32)
        self.corpus = MeasuredCorpus(list(map(_joined, members)), totals, corpus.exact)

    def read(self, window: Utterance, sample_rate: int) -> Samples:
        return np.concatenate([read_utterance(x, sample_rate) for x in self._members[window.id]])

    def set_language(self, format: PromptFormat, base: Callable[[], Recognizer]) -> str | None:
        """Give windows with no language the model's own or the likeliest, and return that."""
        windows = self.corpus.utterances
        if not (unknown := [each for each in windows if each.language is None]):
            return None
        language = format.language
        # An accent is often taken for the speaker's own language, so the texts are asked first.
        if not language and 2 * sum(find_english([x.text or "" for x in unknown])) > len(unknown):
            language = "en"
        if not language:
            longest = sorted(unknown, key=lambda each: -len(each.text or ""))[:_DETECTED_WINDOWS]
            found = transcribe(longest, base(), self.read, None)
            votes = Counter(each.language for each in found if each and each.language)
            language = max(votes, key=votes.__getitem__, default="en")
        if len(format.languages) > 1:
            note(f"The language is taken to be {language}. If it is not, give --language.")
        windows[:] = [replace(each, language=each.language or language) for each in windows]
        return language


def check_languages(utterances: Sequence[Utterance], known: Sequence[str]) -> None:
    if lacking := sorted({each.language for each in utterances if each.language} - {*known}):
        raise UsageError(
            f"--init has no token for the language {lacking[0]}, so it cannot be told to write it. "
            "Give --init parakeet, which gets a new head, or name a related language that it has."
        )


def _joined(members: Sequence[Utterance]) -> Utterance:
    """It has the id of the first."""
    return replace(members[0], text=" ".join(each.text or "" for each in members))


def _digest(utterance: Utterance) -> bytes:
    return hashlib.blake2s(utterance.id.encode(), person=b"windows").digest()
