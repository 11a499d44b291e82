"""LibriSpeech trees: SPEAKER/CHAPTER/ folders, each with recordings and a .trans.txt file."""

from collections.abc import Iterator
from pathlib import Path

from sonant.audio.folders import walk_files
from sonant.corpus.lines import read_lines
from sonant.corpus.paths import recordings_by_stem
from sonant.errors import CorpusError
from sonant.records import Utterance

DESCRIPTION = "a LibriSpeech tree"

_SUFFIX = ".trans.txt"


def matches(path: Path) -> bool:
    """Whether `path` is a transcript file, or a folder with one at any depth."""
    return any(_transcripts(path))


def read(path: Path) -> Iterator[Utterance]:
    """Yield the utterances of every chapter under `path`, in order of their folders."""
    for transcript in _transcripts(path):
        folder, chapter = transcript.parent.resolve(), transcript.name[: -len(_SUFFIX)]
        recordings = recordings_by_stem(folder.iterdir())
        for number, line in read_lines(transcript):
            id, *text = line.split(maxsplit=1)
            is_of_chapter = id.startswith(f"{chapter}-") and id[len(chapter) + 1 :].isdecimal()
            if not (is_of_chapter or id in recordings):
                raise CorpusError(
                    f"{transcript}, line {number}: {id[:40]!r} is not an utterance of this "
                    f"chapter. Write an id, a space and the text, as in: {chapter}-0000 HELLO WORLD"
                )
            audio = recordings.get(id) or folder / f"{id}.flac"
            yield Utterance(id, audio, "".join(text), speaker=id.partition("-")[0])


def _transcripts(path: Path) -> Iterator[Path]:
    files = walk_files(path) if path.is_dir() else [path]
    return (file for file in files if file.name.lower().endswith(_SUFFIX))
