"""What fuzz.py feeds. A target writes sound files into a folder, and says how each is read.

Each imports its own part of Sonant, so that the small ones run without JAX.
"""

import contextlib
import functools
import gzip
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from setting import ROOT

ARPA = (
    "\\data\\\nngram 1=6\nngram 2=4\nngram 3=2\n\n\\1-grams:\n-2\t<unk>\n-99\t<s>\t-0.5\n"
    "-0.9\t</s>\n-0.6\tab\t-0.25\n-0.7\tba\t-1.5e-1\n-1\tcé\n\n\\2-grams:\n-0.3\t<s> ab\t-0.125\n"
    "-0.4\tab ba\t+0.06\n-0.2\tba </s>\n-0.8\tab ab\n\n\\3-grams:\n-0.1\t<s> ab ba\n"
    "-0.05\tab ba </s>\n\n\\end\\\n"
)
LEXICON = (
    ";;; Note\nHELLO  HH AH0 L OW1\nHELLO(2)  HH EH0 L OW1\n#SIGN\tS AY1 N # a\ncafé k a f e\n"
)


class Sample(NamedTuple):
    path: Path
    read: Callable[[], object]


def written(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def corpus(scratch):
    """Each file of each form, in a folder that is then read as a whole."""
    from sonant.corpus import read_corpus

    rows = (
        '{"audio": "a-1.wav", "text": "one", "id": 1, "speaker": "s", "duration": 1.5}',
        '{"audio_filepath": "a-1.wav", "text": "two", "offset": 2, "duration": 1}',
    )
    source = {"type": "file", "channels": [0], "source": "a-1.wav"}
    recording = {"id": "r", "sources": [source], "duration": 3, "transforms": [{"name": "Volume"}]}
    part = {"id": "s", "recording_id": "r", "start": 1, "duration": 1, "channel": 0, "text": "one"}
    cut = {"id": "c", "start": 0.5, "duration": 2, "supervisions": [part], "recording": recording}
    forms = [
        {"a.jsonl": "\n".join(rows)},
        {"a.json": f"[{rows[0]},\n{rows[1]}]"},
        {"a.jsonl.gz": gzip.compress(rows[0].encode(), 0)},
        {"a.csv": 'Title\nAudio,Text,Speaker\na-1.wav,"one, ""two""\nthree",s\n\nb.wav,x,t\n'},
        {"a.csv": "sep=;\r\nfile;start (ms);end;duration;text\r\na-1.wav;500;1,5;1,0;one\r\n"},
        {"a.tsv": 'client_id\tpath\tsentence\nc\ta-1.wav\t"one\nd\ta-1\ttwo\n'},
        {"metadata.csv": 'a-1|Dr. "1"|doctor "one"\nb|2 b|two b\n'},
        {"a.trans.txt": "a-1 ONE TWO\n"},
        {"a-1.txt": "One two.\nThree.\n"},
        {"wav.scp": "r a-1.wav\n", "segments": "u r 0 1.5\nv r 2 -1\n", "text": "u one\nv two\n"},
        {"wav.scp": "r a-1.wav\n", "utt2dur": "r 1.5\n", "utt2spk": "r s\n"},
        {"recordings.jsonl": json.dumps(recording), "supervisions.jsonl": json.dumps(part)},
        {"cuts.jsonl": json.dumps(cut)},
    ]

    def read(folder):
        for each in read_corpus(folder):
            assert each.audio.is_absolute() and "\0" not in str(each.audio)
            assert all(0 <= (seconds or 0) < np.inf for seconds in (each.offset, each.duration))

    samples = []
    for number, files in enumerate(forms):
        folder = written(scratch / str(number) / "a-1.wav", "").parent
        paths = (written(folder / name, content) for name, content in files.items())
        samples += [Sample(path, partial(read, folder)) for path in paths]
    return samples


def text(scratch):
    from sonant.corpus.plain_text import read_text_to_align
    from sonant.decode.align.transcript import tokenize_text
    from sonant.text import Normalizer, Vocabulary

    path = written(scratch / "text.txt", "Dr. Who’s café, 1984.\r\n\n— “Yes,” said utt_01 $5.\n")
    vocabulary = Vocabulary.from_texts(["the quick brown fox's jumps over a lazy dog"])
    return [
        Sample(path, lambda: tokenize_text(read_text_to_align(path).text, vocabulary, Normalizer()))
    ]


def lexicon(scratch):
    """What is read must survive the copy that a voice's folder keeps."""
    from sonant.errors import SonantError
    from sonant.text.lexicon import lexicon_text, read_lexicon
    from sonant.text.symbols import Symbols

    path = written(scratch / "lexicon.txt", LEXICON)

    def read():
        entries = read_lexicon(path)
        Symbols.from_texts([" ".join(entries)], entries, True).encode_sentences(
            " ".join(entries), 200
        )
        try:
            again = read_lexicon(written(scratch / "copy.txt", lexicon_text(entries)))
        except SonantError as error:
            raise AssertionError("the copy is refused") from error
        assert again == entries

    return [Sample(path, read)]


def recipe(scratch):
    import msgspec
    import tomli_w

    from sonant.models import Wav2Vec2Config
    from sonant.runs import recipe

    loaders = {
        "conformer-small": recipe.load_recipe,
        "lstm-streaming": recipe.load_recipe,
        "finetune": partial(recipe.load_recipe, init=Wav2Vec2Config()),
        "pretrain-small": recipe.load_pretraining_recipe,
        "voice-small": partial(recipe.load_voice_recipe, init=None),
    }
    samples = []
    for name, load in loaders.items():
        tables = tomli_w.dumps(msgspec.to_builtins(load(name, {"length.steps": 9})))
        path = written(scratch / f"{name}.toml", tables)
        samples.append(Sample(path, partial(load, path, {})))
    return samples


def model(scratch):
    """Every JSON file of each kind of folder, and a header of weights. What loads is traced."""
    import jax

    from sonant.core import Seq
    from sonant.models import Wav2Vec2, Wav2Vec2Config
    from sonant.store import Pretrained, StoredModel, load_pretrained
    from sonant.store.transformers import save_transformers
    from sonant.store.voice import load_stored_voice
    from sonant.text import Normalizer, Vocabulary

    stored = [shutil.copytree(ROOT / f"tests/store/format-{n}", scratch / str(n)) for n in "123"]
    config = Wav2Vec2Config(
        conv_sizes=(2, 2), conv_kernels=(10, 8), conv_strides=(5, 8), position_kernel=4,
        position_groups=2, size=4, num_layers=1, num_heads=2, hidden_size=4,
    )  # fmt: skip
    network, tokens = Wav2Vec2(config, 4, key=jax.random.key(0)), Vocabulary.from_texts(["a b"])
    theirs = {
        scratch / "ctc": Pretrained(network, StoredModel(network, tokens, Normalizer())),
        scratch / "pretrained": load_pretrained(stored[1]),
    }
    for folder, each in theirs.items():
        folder.mkdir()
        save_transformers(each, folder)
    sharded = shutil.copytree(scratch / "ctc", scratch / "sharded")
    (sharded / "model.safetensors").rename(sharded / "a.safetensors")
    index = written(
        sharded / "model.safetensors.index.json", '{"weight_map":{"a":"a.safetensors"}}'
    )
    traced = set()

    def read(folder):
        if folder == stored[2]:
            return load_stored_voice(folder)
        network = load_pretrained(folder).network
        if network.config not in traced:
            traced.add(network.config)
            second = Seq.from_lengths(np.zeros((1, 16_000), np.float32), np.array([16_000]))
            jax.eval_shape(lambda each: each(second), network)
        return network

    paths = [path for folder in (*stored, *theirs) for path in sorted(folder.glob("*.json"))]
    paths += [index, scratch / "ctc" / "model.safetensors"]
    return [Sample(path, partial(read, path.parent)) for path in paths]


def _engines():
    """The native code, then its twin in Python, whose coverage can guide the fuzzer for both."""
    from sonant.decode import library

    assert library.native(), "the native searches are not built"
    return contextlib.nullcontext(), mock.patch.object(library, "native", lambda: None)


def arpa(scratch):
    """Where both readers accept a file, they must agree."""
    from sonant.decode.ngram import LanguageModel
    from sonant.errors import SonantError

    def read(path):
        models = []
        for engine in _engines():
            with engine, contextlib.suppress(SonantError):
                models.append(LanguageModel(path))
        native, plain = models if len(models) == 2 else (LanguageModel(path),) * 2
        words = [*native.words, "other", *reversed(native.words)]
        assert native.words == plain.words
        np.testing.assert_allclose(native.score(words), plain.score(words), 1e-5, 1e-5)

    plain = written(scratch / "lm.arpa", ARPA)
    packed = written(scratch / "lm.arpa.gz", gzip.compress(ARPA.encode(), 0))
    return [Sample(path, partial(read, path)) for path in (plain, packed)]


def search(scratch):
    """A model, a vocabulary, hotwords, options and frames, each of which is a file to change."""
    from sonant.decode.beam import BeamSearch
    from sonant.decode.ngram import LanguageModel
    from sonant.text import Normalizer, Vocabulary

    lm = written(scratch / "lm.arpa", ARPA)
    tokens = written(scratch / "tokens", " ,a,b,c,é,ab, b")
    hotwords = written(scratch / "hotwords", "ab ba,cab")
    frames = written(
        scratch / "frames", bytes([9, 60, 99, 0, 2]) + np.random.default_rng(0).bytes(96)
    )
    levels = np.r_[-np.linspace(0, 12, 252), -1e4, -1e30, -3e38, -np.inf]
    load = functools.lru_cache(2)(lambda content, engine: LanguageModel(lm))

    def listed(path):
        return [*dict.fromkeys(filter(None, path.read_bytes().decode(errors="replace").split(",")))]

    def read():
        names = tuple(dict.fromkeys(["<blank>", *listed(tokens)]))
        vocabulary = Vocabulary(names, delimiter=" " if " " in names else None)
        beam, weight, bonus, penalty, repeats, *values = frames.read_bytes().ljust(5)
        log_probs = levels[values[: len(values) // len(names) * len(names)]].reshape(-1, len(names))
        for number, engine in enumerate(_engines()):
            with engine:
                state = BeamSearch(
                    vocabulary, Normalizer(), beam=1 + beam, hotwords=listed(hotwords),
                    lm=load(lm.read_bytes(), number) if weight else None,
                    lm_weight=weight / 25.5, word_bonus=bonus / 6.4 - 20,
                    unknown_penalty=penalty / 6,
                ).start()  # fmt: skip
                # Only the native search is quick enough to go on until its old frames settle.
                for part in [log_probs[:3]] if number else [log_probs[:300]] * (1 + repeats % 32):
                    state.push(part)
                    found = state.hypotheses(3)
                    assert found and not np.isnan([each.score for each in found]).any()

    return [Sample(path, read) for path in (lm, tokens, hotwords, frames)]
