"""Cutting an aligned recording into a corpus."""

import glob
import os
import shutil
from pathlib import Path

import filelock

from sonant.audio.chunks import cut_spans
from sonant.audio.encoding import to_flac
from sonant.audio.recording import Recording
from sonant.decode.align.sentences import Sentence, clean_sentences
from sonant.errors import UsageError, warn
from sonant.files import check_local, check_writable, read_records, write_atomically
from sonant.records import Alignment, to_json

MANIFEST, _UNFINISHED = "manifest.jsonl", ".unfinished-clips"


class ClipFolder:
    """A manifest and its clips, which the recordings of a book can be added to one by one."""

    def __init__(self, folder: Path, recording: Recording) -> None:
        check_local(folder, "--clips")
        self._folder, self._recording = folder, recording
        choices = {"track": recording.track, "channel": recording.channel}
        self._chosen = {name: value for name, value in choices.items() if value is not None}
        # Both sides of a call can then share a folder.
        suffix = "".join(f"-{name}-{value}" for name, value in self._chosen.items())
        self._name = _as_text(Path(recording.path or "clip").stem) + suffix
        self._check()

    def add(self, alignment: Alignment) -> None:
        sentences = list(clean_sentences(alignment))
        if not sentences:
            warn(f"No sentence matches the audio well enough, so {self._folder} gets no clips.")
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._folder / ".lock"):
            self._check()
            # Clips that no manifest lists would stand in a second try's way.
            unfinished = self._folder / _UNFINISHED
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            try:
                names, manifest = self._write(sentences, alignment, unfinished)
                for name in names:
                    (unfinished / name).replace(self._folder / name)
                try:
                    write_atomically(self._folder / MANIFEST, manifest)
                except OSError:
                    for name in names:
                        (self._folder / name).unlink()
                    raise
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)

    def _write(
        self, sentences: list[Sentence], alignment: Alignment, folder: Path
    ) -> tuple[list[str], bytes]:
        """Returns the names of the clips, and the manifest with their lines added."""
        manifest, rate = self._folder / MANIFEST, self._recording.sample_rate
        names: list[str] = []
        lines = manifest.read_bytes().splitlines() if manifest.exists() else []
        spans = ((round(each.start * rate), round(each.end * rate)) for each in sentences)
        cut = cut_spans(self._recording.blocks(), spans)
        for (start, _, words), samples in zip(sentences, cut, strict=True):
            id = f"{self._name}-{len(names) + 1:05d}"
            names.append(f"{id}.flac")
            write_atomically(folder / names[-1], to_flac(samples, rate))
            scores = [word.confidence for word in words if word.status == "aligned"]
            row = {
                "id": id,
                "audio": names[-1],
                "text": " ".join(word.word for word in words),
                "duration": len(samples) / rate,
                "confidence": round(sum(scores) / max(1, len(scores)), 4),
                "source": alignment.audio and _as_text(alignment.audio),
                "source_start": start,
                **{f"source_{name}": value for name, value in self._chosen.items()},
            }
            lines.append(to_json(row).encode())
        return names, b"\n".join([*lines, b""])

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


def _as_text(name: str) -> str:
    """A file's name need not be UTF-8, and a manifest must."""
    return os.fsencode(name).decode(errors="replace")
