"""The texts that an adapted model is trained to write: spelled in its tokens, and in its style."""

import functools
import time
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from sonant.audio.chunks import Samples
from sonant.errors import AudioError, CorpusError, name_some, note, warn
from sonant.files import read_records, write_atomically
from sonant.recognition.recognizer import Recognizer
from sonant.records import Progress, Transcript, Utterance, to_json
from sonant.runs.data import MeasuredCorpus
from sonant.runs.problems import Problems
from sonant.tasks.reading import Reader
from sonant.text import Normalizer, Vocabulary
from sonant.text.normalizer import SPOKEN_MARKS
from sonant.text.restyle import Lacking, Restyler, find_lacking
from sonant.training.cluster import in_any_process, is_first_process, together

_TRANSCRIBED_AT_ONCE = 48


class Speller:
    """Writes a text in the characters that a vocabulary has, as far as that changes no word."""

    def __init__(self, vocabulary: Vocabulary, normalizer: Normalizer) -> None:
        self._normalizer, self._has_all = normalizer, bool(vocabulary.byte_level)
        self._known = {" "} if self._has_all else set(map(vocabulary.spell, range(len(vocabulary))))

    def __call__(self, text: str) -> str:
        """Without the characters that `missing` gives."""
        return " ".join("".join(self._form(c) or " " for c in self._normalizer(text)).split())

    def missing(self, text: str) -> set[str]:
        return {each for each in set(self._normalizer(text)) if self._form(each) is None}

    def _form(self, character: str) -> str | None:
        if self._has_all or character in self._known:
            return character
        forms = unicodedata.normalize("NFKC", character), character.lower()
        return next((form for form in forms if self._known.issuperset(form)), None)


def leave_out_unspellable(
    corpus: MeasuredCorpus, speller: Speller, problems: Problems
) -> MeasuredCorpus:
    """Count and name the characters that have no token. Only punctuation can be done without."""
    missing = [speller.missing(each.text or "") for each in corpus.utterances]
    if not (counts := Counter(character for each in missing for character in sorted(each))):
        return corpus
    names = [f"{c!r} (U+{ord(c):04X}) in {count:,}" for c, count in counts.most_common()]
    warn(
        f"--init has no token for {len(counts):,} characters of the transcripts: "
        f"{name_some(names, 20)}. Such punctuation is dropped, and an utterance with any other of "
        "them is left out. Respell them, or set adapt.new_head=true."
    )
    usable = np.array([all(map(_is_punctuation, each)) for each in missing])
    if not usable.any():
        raise CorpusError("--init can spell no transcript of the corpus: see the warning.")
    dropped = corpus.select(~usable).utterances
    problems.left_out(dropped, len(usable), "written with characters that have no token")
    return corpus.select(usable)


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" and character not in SPOKEN_MARKS


def lacking_styles(utterances: Sequence[Utterance], normalizer: Normalizer) -> dict[str, Lacking]:
    """By id, for those that lack capitals or punctuation which the model writes."""
    lacking = find_lacking(
        [normalizer(each.text or "") for each in utterances],
        case=normalizer.case == "keep",
        punctuation=not normalizer.remove_punctuation,
    )
    return {each.id: own for each, own in zip(utterances, lacking, strict=True) if any(own)}


def restyled_texts(
    lacking: Mapping[Utterance, Lacking],
    base: Callable[[], Recognizer],
    *,
    used: Sequence[str],
    seconds: float,
    normalizer: Normalizer,
    read: Reader,
    file: Path,
    progress: Progress,
) -> dict[str, str]:
    """By id, their texts with the capitals and marks that the `base` model writes for them.

    Only the `used` ids are transcribed, in that order, for about `seconds` at most. The others get
    the model's usual style. All are kept in `file`, for every process and for a resumed run.
    """
    if not in_any_process(not file.exists()):
        return _read_texts(file)
    note("Transcripts that lack capitals or punctuation get those that --init writes.")
    by_id, deadline = {each.id: each for each in lacking}, time.monotonic() + seconds
    wanted = [by_id[id] for id in dict.fromkeys(used) if id in by_id]
    hypotheses: dict[str | None, dict[str, str]] = defaultdict(dict)
    for first in range(0, len(wanted), _TRANSCRIBED_AT_ONCE):
        progress("Restyling the transcripts", first, len(wanted))
        part = wanted[first : first + _TRANSCRIBED_AT_ONCE]
        for language in dict.fromkeys(each.language for each in part):
            own = [each for each in part if each.language == language]
            for each, found in zip(own, transcribe(own, base(), read, language), strict=True):
                hypotheses[language][each.id] = normalizer(found.text) if found else ""
        if in_any_process(time.monotonic() > deadline):
            break

    @functools.cache
    def restyler(language: str | None) -> Restyler:
        lower = Normalizer("lower", False, language in ("tr", "az"), remove_tags=False)
        return Restyler(hypotheses[language].values(), lower)

    def line(each: Utterance) -> str:
        text, hypothesis = normalizer(each.text or ""), hypotheses[each.language].get(each.id, "")
        text = restyler(each.language)(text, hypothesis, lacking[each])
        return to_json({"id": each.id, "text": text}) + "\n"

    with together():
        if is_first_process():
            write_atomically(file, "".join(map(line, lacking)).encode())
    return _read_texts(file)


def _read_texts(file: Path) -> dict[str, str]:
    return {row["id"]: row["text"] for row in read_records(file)}


def transcribe(
    utterances: Sequence[Utterance], recognizer: Recognizer, read: Reader, language: str | None
) -> Iterator[Transcript | None]:
    """None for one that cannot be read. Training names it, when it loads it."""

    def samples_of(each: Utterance) -> Samples:
        try:
            samples = read(each, recognizer.sample_rate)
        except AudioError:
            samples = None
        return np.zeros(0, np.float32) if samples is None else samples

    results = recognizer.transcribe_all(
        map(samples_of, utterances),
        sample_rate=recognizer.sample_rate,
        language=language if language in recognizer.languages else None,
    )
    return (result if isinstance(result, Transcript) else None for result in results)
