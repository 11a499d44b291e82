"""Finding and checking the recordings of `--noise` and `--impulses`."""

import hashlib
import math
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from sonant.audio import read_utterance
from sonant.audio.chunks import Samples
from sonant.audio.folders import search_folder
from sonant.audio.reading import stated_seconds
from sonant.corpus.untranscribed import as_recordings
from sonant.errors import AudioError, CorpusError, UsageError, name_some, warn
from sonant.records import Progress, Utterance
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import Sources
from sonant.runs.recipe import RecognitionRecipe
from sonant.tasks.augmentation import Augmentation, Sounds
from sonant.tasks.feature_cache import FeatureCache
from sonant.tasks.reading import CropReader

MAX_IMPULSE_SECONDS = 20
# A long noise is cut up, so that one draw reads little.
_CROP_SECONDS = 30
# So many are decoded at the start. The others of a large collection are known by their headers.
_CHECKED_CROPS = 200


class SoundFolders:
    """Those of both options.

    Attributes:
        fingerprints: Of each option that is given, by its name.
    """

    def __init__(self, sources: Sources, config: RecognitionRecipe, progress: Progress) -> None:
        paths, rate = (
            {"noise": sources.noise, "impulses": sources.impulses},
            config.model.sample_rate,
        )
        self._config = config
        self._folders = {
            name: _SoundFolder(path, f"--{name}", sample_rate=rate, progress=progress)
            for name, path in paths.items()
            if path is not None
        }
        self.fingerprints = {name: each.fingerprint for name, each in self._folders.items()}

    def augmentation(self, folder: RunFolder) -> Augmentation | None:
        data = self._config.data
        shares = {"noise": data.noise_share, "impulses": data.impulse_share}
        found = {
            name: each.sounds(folder.cache(name), folder.cache(f"{name}-crops"), shares[name])
            for name, each in self._folders.items()
        }
        noises, impulses = map(found.get, shares)
        return Augmentation(noises, impulses, data.noise_snr, self._config.seed) if found else None


class _SoundFolder:
    """The audio files of a folder and those below it, or one file.

    Attributes:
        fingerprint: Of their names and lengths. The folder may move.
    """

    def __init__(
        self, path: str | os.PathLike[str], option: str, *, sample_rate: int, progress: Progress
    ) -> None:
        self._option, self._rate, self._crops = option, sample_rate, list[Utterance]()
        recordings, digest = _list_files(Path(path), option), hashlib.sha256()
        for done, each in enumerate(recordings):
            progress(f"Reading {option}", done, len(recordings))
            self._crops += self._cropped(each)
        if len(self._crops) <= _CHECKED_CROPS:
            self._drop_silent(path)
        for crop in self._crops:
            digest.update(f"{crop.id}\0{crop.duration or 0:.2f}\0".encode(errors="surrogatepass"))
        self.fingerprint = f"{len(recordings):,} files ({digest.hexdigest()[:16]})"

    def sounds(self, cache: FeatureCache, crop_cache: FeatureCache, share: float) -> Sounds:
        """Each is decoded when it is first drawn, and then kept in the `cache`."""
        crops = self._crops
        read_crop = CropReader(crops, crop_cache, skip_silence=False)

        def read(number: int) -> Samples:
            if (samples := cache.get(number)) is None:
                try:
                    samples = read_crop(crops[number], self._rate)
                except AudioError as error:
                    raise self._unusable(error) from error
                assert samples is not None
                cache.put(number, samples)
            return samples

        return Sounds(len(crops), read, share)

    def _cropped(self, whole: Utterance) -> list[Utterance]:
        try:
            seconds = stated_seconds(whole.audio, None)
            seconds = seconds or len(read_utterance(whole, self._rate)) / self._rate
        except AudioError as error:
            raise self._unusable(error) from error
        if self._option == "--impulses" and seconds > MAX_IMPULSE_SECONDS:
            raise CorpusError(
                f"--impulses has {whole.audio}, which lasts {seconds:,.0f} s. A room's impulse "
                f"response lasts at most {MAX_IMPULSE_SECONDS} s. Give noises to --noise."
            )
        if seconds <= _CROP_SECONDS:
            return [msgspec.structs.replace(whole, duration=seconds)]
        size = seconds / (count := math.ceil(seconds / _CROP_SECONDS))
        return [
            msgspec.structs.replace(whole, offset=n * size, duration=size) for n in range(count)
        ]

    def _drop_silent(self, path: object) -> None:
        try:
            is_silent = [not np.any(read_utterance(each, self._rate)) for each in self._crops]
        except AudioError as error:
            raise self._unusable(error) from error
        if all(is_silent):
            raise CorpusError(f"{self._option} {path} holds only silence.")
        silent = {each.id for each, flag in zip(self._crops, is_silent, strict=True) if flag}
        self._crops = [each for each, flag in zip(self._crops, is_silent, strict=True) if not flag]
        if names := sorted(silent - {each.id for each in self._crops}):
            warn(f"Leaving out the silent files of {self._option}: {name_some(names, 10)}.")

    def _unusable(self, error: AudioError) -> CorpusError:
        return CorpusError(f"A file of {self._option} is unusable, so mend or remove it. {error}")


def _list_files(path: Path, option: str) -> Sequence[Utterance]:
    if path.is_file():
        return as_recordings([path], path.parent)
    if not path.is_dir():
        raise UsageError(f"{option} {path} does not exist. Give a folder of audio files.")
    if not (files := search_folder(path)[0]):
        raise CorpusError(f"{option} {path} holds no audio files.")
    return as_recordings(sorted(files), path)
