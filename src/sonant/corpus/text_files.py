"""Folders of recordings, each with its transcript in a .txt or .lab file of the same name."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from sonant.audio.folders import walk_files
from sonant.corpus.fields import name_as_id
from sonant.corpus.paths import recordings_by_stem
from sonant.corpus.plain_text import read_transcript
from sonant.errors import CorpusError
from sonant.records import Utterance

DESCRIPTION = "a folder of recordings with .txt or .lab files of the same names"

_SUFFIXES = (".txt", ".lab")
# HTK's labels and TIMIT's sentences, timed in samples or less, and Audacity's, in seconds.
_TIMED = re.compile(r"(0\s+\d{4,}|\d+\.\d{3,}\s+\d+\.\d{3,})\s+\S")


def matches(path: Path) -> bool:
    """Whether `path` is a folder in which a recording, at any depth, has a transcript."""
    return path.is_dir() and any(transcripts for _, transcripts in _pairs(path))


def read(path: Path) -> Iterator[Utterance]:
    """Yield every recording in order of its path. One without a transcript has no text."""
    folder = path.resolve()
    for audio, transcripts in _pairs(folder):
        texts = {_read_text(transcript) for transcript in transcripts}
        if len(texts) > 1:
            raise CorpusError(
                f"{' and '.join(map(str, transcripts))} differ, and are both transcripts of "
                f"{audio.name}. Keep one."
            )
        id = name_as_id(audio.relative_to(folder).with_suffix("").as_posix())
        yield Utterance(id, audio, texts.pop() if texts else None)


def _pairs(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    recordings: list[Path] = []
    by_place: dict[Path, list[Path]] = defaultdict(list)
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for _, group in itertools.groupby(walk_files(folder), key=lambda file: file.parent):
        files = list(group)
        recordings += recordings_by_stem(files).values()
        for file in files:
            if file.suffix.lower() in _SUFFIXES and file.is_file():
                by_place[file.with_suffix("")].append(file)
                by_stem[file.stem].append(file)
    counts = Counter(audio.stem for audio in recordings)
    depth = len(folder.parts)
    with_audio = {name for audio in recordings for name in audio.parts[depth:-1]}
    for audio in sorted(recordings):
        transcripts = by_place[audio.with_suffix("")] or by_place[audio]
        if not transcripts and counts[audio.stem] == 1:
            # They may have a tree of their own, as txt/ beside wav/, but not another speaker's.
            transcripts = [
                file
                for file in by_stem[audio.stem]
                if with_audio.isdisjoint(set(file.parts[depth:-1]) - set(audio.parts[depth:-1]))
            ]
        yield audio, transcripts


def _read_text(path: Path) -> str:
    text = read_transcript(path)
    if _TIMED.match(text):
        raise CorpusError(f"{path} starts with times: {text[:40]!r}. Give the spoken words alone.")
    return text.replace("\n", " ")
