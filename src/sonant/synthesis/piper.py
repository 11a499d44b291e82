"""Piper's voices: a VITS network (Kim et al., 2021) as an ONNX file, and its JSON config."""

import contextlib
import difflib
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import onnxruntime
import xxhash
from msgspec import Meta
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from sonant.catalog import PIPER_PREFIX, PIPER_REPOSITORY, VOICES, ModelName, piper_path
from sonant.defaults import num_cores
from sonant.errors import ModelError, name_some
from sonant.files import explain
from sonant.synthesis.speech import Speech
from sonant.text.espeak import find_espeak, is_language_name
from sonant.text.phonemes import encode_phonemes, to_phonemes
from sonant.text.symbols import EncodedText
from sonant.weights.cache import cache_folder, files_digest, write_entry
from sonant.weights.tensors import read_json

MAX_PHONEMES = 300
"""The most that a voice says at once. Its attention needs memory by their square."""

_PAD, _START, _END = "_^$"
_INPUTS = {"input", "input_lengths", "scales"}
_MAX_BYTES = 2**31 - 1  # Protocol Buffers hold no more.
# A prime, so that no two channels of the latent frames get the same noise.
_NOISE_LENGTH = 2**17 - 1
_RUNTIME_ERRORS = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.InvalidProtobuf,
    runtime.NotImplemented,
    runtime.RuntimeException,
)

_Scale = Annotated[float, Meta(ge=0, le=10)]
_Ids = Annotated[tuple[Annotated[int, Meta(ge=0, lt=2**31)], ...], Meta(min_length=1, max_length=8)]


class _Audio(msgspec.Struct):
    sample_rate: Annotated[int, Meta(ge=4_000, le=96_000)]


class _Espeak(msgspec.Struct):
    voice: str


class _Inference(msgspec.Struct):
    noise_scale: _Scale = 0.667
    length_scale: Annotated[float, Meta(ge=0.1, le=10)] = 1.0
    noise_w: _Scale = 0.8


class PiperConfig(msgspec.Struct):
    """The keys of a voice's `.onnx.json` that speaking needs."""

    audio: _Audio
    espeak: _Espeak
    phoneme_id_map: dict[str, _Ids]
    inference: _Inference = msgspec.field(default_factory=_Inference)
    phoneme_type: str = "espeak"
    default_speaker_id: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    vowel_clusters: list[list[str]] | None = None

    def __post_init__(self) -> None:
        if self.phoneme_type.lower().removeprefix("phonemetype.") != "espeak":
            raise ValueError(f"its phoneme_type is {self.phoneme_type!r}, and must be 'espeak'")
        if self.vowel_clusters:
            raise ValueError("it has vowel_clusters, which Sonant cannot read")
        if not is_language_name(self.espeak.voice):
            raise ValueError(f"espeak.voice, {self.espeak.voice!r}, is not the name of a language")
        if missing := [each for each in (_PAD, _START, _END) if each not in self.phoneme_id_map]:
            raise ValueError(f"its phoneme_id_map lacks {missing[0]!r}")


@dataclass(frozen=True)
class PiperSymbols:
    """The phonemes of a voice, with the ids of each."""

    ids: dict[str, tuple[int, ...]]
    language: str
    english_numbers = True

    @property
    def symbols(self) -> tuple[str, ...]:
        return tuple(self.ids)

    def to_ids(self, phonemes: str) -> tuple[int, ...]:
        """The network was trained with padding after the start, and after each phoneme."""
        padded = itertools.chain(*((each, _PAD) for each in (_START, *phonemes)), _END)
        return tuple(id for each in padded for id in self.ids[each])


class PiperSynthesizer:
    def __init__(self, path: Path, config: PiperConfig) -> None:
        self._path, self._config, self.sample_rate = path, config, config.audio.sample_rate
        self.symbols = PiperSymbols(config.phoneme_id_map, config.espeak.voice)
        self._session = _open_session(path)
        names = [each.name for each in self._session.get_inputs()]
        self._noises = [each for each in names if each.endswith("/noise")]
        if (own := set(names) - {"sid", *self._noises}) != _INPUTS:
            listed = name_some(sorted(own), 5) or "none"
            raise ModelError(f"{path} is not a Piper voice: its inputs are {listed}.")
        self._speaker = {"sid": np.array([config.default_speaker_id])} if "sid" in names else {}

    def encode(self, text: str) -> EncodedText:
        symbols = self.symbols
        [sentences] = to_phonemes([text], symbols.language, english_numbers=True)
        known = symbols.ids.keys() - {_PAD, _START, _END}
        return encode_phonemes(
            sentences, known=known, to_ids=symbols.to_ids, max_length=MAX_PHONEMES
        )

    def synthesize(
        self, sentences: Sequence[Sequence[int]], *, speed: float, seed: int
    ) -> Iterator[Speech]:
        rng, scales = np.random.default_rng(seed), self._config.inference
        inputs = {name: rng.standard_normal(_NOISE_LENGTH, np.float32) for name in self._noises}
        values = scales.noise_scale, scales.length_scale / speed, scales.noise_w
        run = functools.partial(self._run, inputs | {"scales": np.array(values, np.float32)})
        return map(run, sentences)

    def _run(self, inputs: dict[str, np.ndarray], ids: Sequence[int]) -> Speech:
        text = {"input": np.array([ids], np.int64), "input_lengths": np.array([len(ids)], np.int64)}
        try:
            samples = self._session.run(None, inputs | text | self._speaker)[0].ravel()
        except _RUNTIME_ERRORS as error:
            raise ModelError(
                f"{self._path} could not speak. Its config may be another voice's. {error}"
            ) from error
        if not np.isfinite(samples).all():
            raise ModelError(f"{self._path} is damaged: it gives samples that are not numbers.")
        return Speech(samples.astype(np.float32).clip(-1, 1), self.sample_rate)


def load_piper(name: ModelName) -> PiperSynthesizer:
    """`piper:NAME`, which is downloaded once, or either of a voice's two files."""
    find_espeak()  # Before any download.
    text = os.fspath(name)
    if isinstance(name, str) and text.lower().startswith(PIPER_PREFIX):
        return _from_hub(text[len(PIPER_PREFIX) :].strip())
    path = Path(os.path.expanduser(re.sub(r"(?i)\.json$", "", text)))  # noqa: PTH111 (never raises)
    if not path.is_file():
        raise ModelError(f"There is no file {path}.")
    config = path.with_name(f"{path.name}.json")
    if not config.is_file():
        raise ModelError(
            f"{path} has no config. A Piper voice is two files: put {config.name} beside it."
        )
    return PiperSynthesizer(path, read_json(config, PiperConfig))


def _from_hub(name: str) -> PiperSynthesizer:
    from sonant.weights.download import fetch_file

    voice, _, revision = name.partition("@")
    listed = {each.removeprefix(PIPER_PREFIX).lower(): each for each in VOICES}
    close = difflib.get_close_matches(voice.lower(), listed, n=1, cutoff=0.7)
    hint = f" Did you mean {listed[close[0]]}?" if close and voice.lower() not in listed else ""
    if (path := piper_path(voice)) is None:
        raise ModelError(
            f"{PIPER_PREFIX}{name} is not a Piper voice's name, which is its locale, its speaker "
            f"and its quality, as in {next(iter(VOICES))}.{hint}"
        )

    def load(replace: bool) -> PiperSynthesizer:
        fetch = functools.partial(
            fetch_file, PIPER_REPOSITORY, revision=revision or "main", replace=replace
        )
        try:
            config, graph = fetch(f"{path}.json"), fetch(path)
        except ModelError as error:
            raise ModelError(f"Cannot get the Piper voice {voice}.{hint} {error}") from error
        return PiperSynthesizer(graph, read_json(config, PiperConfig))

    try:
        return load(replace=False)
    except DamagedVoiceError:
        return load(replace=True)


class DamagedVoiceError(ModelError):
    """A file is cut short, or is no ONNX graph."""


def _open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = num_cores(), 4
    options.enable_mem_pattern = False  # It would keep a plan for every length of sentence.
    # Or its threads would spin between sentences, on the cores of eSpeak NG or a recogniser.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ModelError(f"{path} is over 2 GB, and so not a Piper voice.")
        return onnxruntime.InferenceSession(_prepared(path), options, ["CPUExecutionProvider"])
    except OSError as error:
        raise ModelError(f"Cannot load {path}: {explain(error)}") from error
    except (ValueError, *_RUNTIME_ERRORS) as error:
        raise DamagedVoiceError(f"{path} is not a Piper voice: {error}.") from error


def _prepared(path: Path) -> Path | bytes:
    """Preparing a graph takes longer than speaking a few sentences, so the result is cached."""
    source, versions = Path(__file__).with_name("piper_graph.py"), onnxruntime.__version__
    key = xxhash.xxh3_128_hexdigest(
        f"{files_digest([path, source])} {versions} {_NOISE_LENGTH}".encode()
    )
    entry = (cache := cache_folder()) and cache / f"packed-{key}"
    if entry and _is_whole(entry):
        with contextlib.suppress(OSError):  # A read-only cache still serves.
            os.utime(entry)
        return entry / "arrays"
    from sonant.synthesis.piper_graph import prepare_graph

    graph = prepare_graph(path.read_bytes(), noise_length=_NOISE_LENGTH)
    if entry:
        write_entry(entry, {"arrays": [graph], "checksum": [xxhash.xxh3_128_digest(graph)]})
    return graph


def _is_whole(entry: Path) -> bool:
    try:
        with (entry / "arrays").open("rb") as file:
            found = hashlib.file_digest(file, xxhash.xxh3_128).digest()
        return found == (entry / "checksum").read_bytes()
    except OSError:
        return False
