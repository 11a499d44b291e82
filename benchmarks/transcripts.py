"""The test sets, and each system's texts for them, which are computed once and then cached.

The cache of `setting.py` holds JSON Lines of `id` and `text`, a file for each model and set.
Transformers' are under `transformers`, and Sonant's under `sonant/KEY`. The key is a digest of
Sonant's source unless `--key` gives one, so a change of the code is measured anew.
"""

import hashlib
import json
import random
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import runtimes
from setting import CACHE, DATA, RATE

import sonant
from sonant.catalog import SHORT_NAMES
from sonant.text.scoring_normalizers import normalize_basic, normalize_english

# The last of these, and the others, are Common Voice in the languages that Parakeet has.
ENGLISH = ["librispeech", "accented", "en"]
OTHER_LANGUAGES = ["de", "el", "es", "fi", "fr", "it", "nl", "pl", "ru"]
SETS = ENGLISH + OTHER_LANGUAGES


class Clip(NamedTuple):
    """One utterance, or several in a row."""

    id: str
    text: str
    paths: list[Path]

    def samples(self):
        return np.concatenate([sonant.read_audio(path, RATE) for path in self.paths])


class TestSet(NamedTuple):
    name: str
    language: str
    clips: list[Clip]


class Transformers(NamedTuple):
    model: str

    def texts(self, sets):
        load = partial(runtimes.transformers_in, self.model, "float32")
        return _cached(CACHE / "transformers", self.model, sets, load, "as listed")


class Sonant(NamedTuple):
    """It is not told the language, since Transformers cannot be."""

    key: str
    model: str
    precision: str
    vad: bool
    batch_seconds: int | None = None
    order: str = "as listed"

    def texts(self, sets):
        options = {"vad": self.vad, "batch_seconds": self.batch_seconds}
        if self.model.startswith("whisper"):
            options["fallback"] = self.vad  # Without both, it decodes as Transformers does.
        load = partial(runtimes.sonant_in, self.model, self.precision, **options)
        name = f"{self.precision}-{'vad' if self.vad else 'no-vad'}"
        name += f"-{self.batch_seconds or 'default'}-{self.order.replace(' ', '-')}"
        return _cached(CACHE / "sonant" / self.key / name, self.model, sets, load, self.order)


def add_options(parser):
    names = [*SETS, "ja"]
    parser.add_argument("--sets", nargs="+", choices=names, metavar="NAME", help=" ".join(names))
    parser.add_argument("--every", type=int, default=1, help="use only every Nth clip")
    parser.add_argument("--key", default=_source_digest(), help="of Sonant's cached texts")


def read_set(name, every=1, joined_seconds=None):
    """A set's clips apart, or joined in their order into recordings of at most so many seconds."""
    is_corpus = name in ENGLISH[:-1]
    manifest = DATA / name / "test.jsonl" if is_corpus else DATA / "languages" / f"{name}.jsonl"
    groups = []
    for clip in sonant.read_corpus(manifest)[::every]:
        if groups and sum(each.duration for each in (*groups[-1], clip)) <= (joined_seconds or 0):
            groups[-1].append(clip)
        else:
            groups.append([clip])
    clips = [
        Clip("+".join(c.id for c in each), " ".join(c.text for c in each), [c.audio for c in each])
        for each in groups
    ]
    return TestSet(name, "en" if is_corpus else name, clips)


def normalizer_for(model, language="en"):
    """What texts are scored after. wav2vec2 writes as LibriSpeech's references are written."""
    if model == "wav2vec2":
        return str.strip
    return normalize_english if language == "en" else partial(normalize_basic, language=language)


def ordered(items, order):
    if order == "shuffled":
        return random.Random(0).sample(items, len(items))
    return items[::-1] if order == "reversed" else items


def _cached(folder, model, sets, load, order):
    """The text of each clip, by id. The runtime is loaded only if one is not in the cache."""
    folder.mkdir(parents=True, exist_ok=True)
    runtime, texts = None, {}
    for test_set in sets:
        path = folder / f"{Path(SHORT_NAMES[model].hub_id).name}.{test_set.name}.jsonl"
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        known = {row["id"]: row["text"] for row in map(json.loads, lines)}
        if missing := ordered([clip for clip in test_set.clips if clip.id not in known], order):
            print(f"Transcribing {len(missing)} clips for {path}", file=sys.stderr)
            runtime = runtime or load()
            new, _ = runtime.transcribe([clip.samples() for clip in missing])
            known |= dict(zip((clip.id for clip in missing), new, strict=True))
            rows = (json.dumps({"id": id, "text": text}) + "\n" for id, text in known.items())
            path.write_text("".join(rows))
        texts |= {clip.id: known[clip.id] for clip in test_set.clips}
    return texts


def _source_digest():
    package = Path(sonant.__file__).parent
    sources = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".cc", ".h"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
