"""The texts that an adapted model is trained to write: spelled in its tokens, and in its style."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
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
from sonant.text.restyle import Restyler, find_lacking
from sonant.training.cluster import is_first_process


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


def restyled_texts(
    utterances: Sequence[Utterance],
    base: Callable[[], Recognizer],
    *,
    normalizer: Normalizer,
    read: Reader,
    file: Path,
    progress: Progress,
) -> dict[str, str]:
    """By id, those that lack capitals or punctuation, with what the `base` model writes for them.

    They are kept in `file`, so that a resumed run has the same, at once.
    """
    if file.exists():
        return {row["id"]: row["text"] for row in read_records(file)}
    texts = [normalizer(each.text or "") for each in utterances]
    lacking = find_lacking(
        texts, case=normalizer.case == "keep", punctuation=not normalizer.remove_punctuation
    )
    by_language = defaultdict(list)
    for index, each in enumerate(utterances):
        if any(lacking[index]):
            by_language[each.language].append(index)
    if not (total := sum(map(len, by_language.values()))):
        return {}
    note(
        f"{total:,} of {len(texts):,} texts lack capitals or punctuation, and get those of --init."
    )
    recognizer, restyled = base(), dict[str, str]()
    for language, indices in by_language.items():
        hypotheses = []
        for text in transcribe([utterances[n] for n in indices], recognizer, read, language):
            hypotheses.append(normalizer(text.text) if text else "")
            progress("Restyling the transcripts", len(restyled) + len(hypotheses), total)
        lower = Normalizer("lower", False, language in ("tr", "az"), remove_tags=False)
        restyle = Restyler(hypotheses, lower)
        for n, hypothesis in zip(indices, hypotheses, strict=True):
            restyled[utterances[n].id] = restyle(texts[n], hypothesis, lacking[n])
    if is_first_process():
        lines = (to_json({"id": id, "text": text}) + "\n" for id, text in restyled.items())
        write_atomically(file, "".join(lines).encode())
    return restyled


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
