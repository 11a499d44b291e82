"""Cutting an aligned recording into a corpus."""

import glob
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock
import numpy as np

from sonant.audio.encoding import to_flac
from sonant.decode.sentences import Sentence, clean_sentences
from sonant.errors import UsageError, warn
from sonant.files import read_records, write_atomically
from sonant.pipelines.recordings import Recording
from sonant.pipelines.report_file import check_writable
from sonant.records import Alignment, to_json

MANIFEST = "manifest.jsonl"


class ClipFolder:
    """A manifest and its clips, which the recordings of a book can be added to one by one."""

    def __init__(self, folder: Path, recording: Recording) -> None:
        self._folder, self._recording = folder, recording
        self._name = Path(recording.path or "clip").stem
        self._check()

    def add(self, alignment: Alignment) -> None:
        sentences = list(clean_sentences(alignment))
        if not sentences:
            warn(f"No sentence matches the audio well enough, so {self._folder} gets no clips.")
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._folder / ".lock"):
            self._check()
            manifest, rate = self._folder / MANIFEST, self._recording.sample_rate
            rows: list[dict[str, object]] = []
            cut = _cut(self._recording.chunks(), sentences, rate)
            try:
                for (start, _, words), samples in zip(sentences, cut, strict=True):
                    name = f"{self._name}-{len(rows) + 1:05d}"
                    scores = [word.confidence for word in words if word.status == "aligned"]
                    rows.append({
                        "id": name,
                        "audio": f"{name}.flac",
                        "text": " ".join(word.word for word in words),
                        "duration": len(samples) / rate,
                        "confidence": round(sum(scores) / max(1, len(scores)), 4),
                        "source": alignment.audio,
                        "source_start": start,
                    })  # fmt: skip
                    write_atomically(self._folder / f"{name}.flac", to_flac(samples, rate))
                earlier = manifest.read_bytes().splitlines() if manifest.exists() else []
                lines = [*earlier, *(to_json(row).encode() for row in rows), b""]
                write_atomically(manifest, b"\n".join(lines))
            except BaseException:  # Clips that no manifest lists would stand in a second try's way.
                for row in rows:
                    (self._folder / f"{row['id']}.flac").unlink(missing_ok=True)
                raise

    def _check(self) -> None:
        check_writable(self._folder, f"--clips {self._folder}")
        manifest, pattern = self._folder / MANIFEST, f"{glob.escape(self._name)}-{'[0-9]' * 5}.flac"
        if manifest.exists() and "source_start" not in next(read_records(manifest), {}):
            raise UsageError(f"{manifest} is not a list of clips. Give --clips another folder.")
        if taken := next(self._folder.glob(pattern), None):
            raise UsageError(
                f"{self._folder} already has clips of a recording with this name, such as "
                f"{taken.name}. Give --clips another folder."
            )


def _cut(
    chunks: Iterator[np.ndarray], sentences: Iterable[Sentence], rate: int
) -> Iterator[np.ndarray]:
    held, position = np.zeros(0, np.float32), 0
    for sentence in sentences:
        start, stop = round(sentence.start * rate), round(sentence.end * rate)
        while position + len(held) < stop and (chunk := next(chunks, None)) is not None:
            early = min(len(held), max(0, start - position))
            held, position = np.concatenate([held[early:], chunk]), position + early
        yield held[max(0, start - position) : stop - position]
