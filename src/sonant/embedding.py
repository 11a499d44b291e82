"""`sonant.embed`: the embeddings or codes of many recordings, written to a folder."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from sonant.corpus.untranscribed import list_recordings
from sonant.errors import AudioError, UsageError, warn
from sonant.files import check_new_folder, new_folder
from sonant.loading import load_recognizer
from sonant.records import Progress, no_progress, to_json

_Path = str | os.PathLike[str]
_FILES_IN_A_FOLDER = 1_000


class Embeddings(msgspec.Struct, frozen=True):
    """What `sonant.embed` wrote: its index, the number of arrays, and the ids that got none."""

    index: Path
    count: int
    failed: tuple[str, ...]


def embed(
    audio: _Path | Sequence[_Path],
    output: _Path,
    *,
    model: _Path | None = None,
    layer: int | Sequence[int] | None = None,
    codes: bool = False,
    precision: str | None = None,
    batch_seconds: float | None = None,
    channels: int | str = "mix",
    track: int | str | None = None,
    progress: Progress = no_progress,
) -> Embeddings:
    """Write a NumPy file for each recording, and index.jsonl, which lists them as a corpus.

    A recording that cannot be read is named in a warning, and the rest go on.

    Args:
        audio: Recordings, folders of them, or corpora.
        output: A new or empty folder. It appears whole, or not at all.
        layer: As in `Recognizer.embed`. By default, the encoder's output.
        codes: Write those of `Recognizer.codes` in place of embeddings.
    """
    if codes and layer is not None:
        raise UsageError("--codes come from the quantiser, and not from a --layer. Give one.")
    check_new_folder(output, "--output")
    paths = [audio] if isinstance(audio, str | os.PathLike) else audio
    utterances = [each for path in paths for each in list_recordings(path, "all")]
    loaded = load_recognizer(model, precision=precision, batch_seconds=batch_seconds, vad=False)
    layer = -1 if layer is None else layer
    results = loaded.embed_all(utterances, layer=layer, codes=codes, channels=channels, track=track)
    failed = []
    with new_folder(Path(output)) as folder, (folder / "index.jsonl").open("wb") as index:
        for number, (utterance, result) in enumerate(zip(utterances, results, strict=True)):
            progress("Embedding", number, len(utterances))
            if isinstance(result, AudioError):
                warn(f"Leaving out {utterance.id}: {result}")
                failed.append(utterance.id)
                continue
            # Numbered, since an id need not be a safe file name, or unique among the inputs.
            name = f"{number // _FILES_IN_A_FOLDER}/{number}.npy"
            (folder / name).parent.mkdir(exist_ok=True)
            np.save(folder / name, result)
            row = msgspec.structs.asdict(utterance) | {"audio": str(utterance.audio)}
            row |= {"array": name, "shape": result.shape, "frame_seconds": loaded.frame_seconds}
            row |= {"layer": None if codes else np.asarray(layer).tolist()}
            index.write(f"{to_json({k: x for k, x in row.items() if x is not None})}\n".encode())
    return Embeddings(Path(output, "index.jsonl"), len(utterances) - len(failed), tuple(failed))
