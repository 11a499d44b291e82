"""Gives Sonant something past each limit, under a cap on memory and on time.

    python tests/past_the_limits.py FOLDER

For each case it prints what was raised, and what docs/limits.md leads one to expect.
"""

import gzip
import json
import re
import resource
import shutil
import signal
import sys
import warnings
import wave
from functools import partial
from pathlib import Path

import jax

import sonant
from sonant.audio import read_audio
from sonant.corpus import read_corpus
from sonant.corpus.plain_text import read_text_to_align
from sonant.decode.ngram import LanguageModel
from sonant.errors import SonantError, SonantWarning
from sonant.text.lexicon import read_lexicon

MORE_BYTES, CPU_SECONDS = 2**30, 20
TESTS, FOLDER = Path(__file__).parent, Path(sys.argv[1])
CLIP = TESTS.parent / "examples" / "demo-corpus" / "audio" / "test-000.opus"
HUGE = {"size": 32_768, "num_layers": 512, "hidden_size": 32_768, "num_heads": 16}
SHORT = {"min_seconds": 0.5}


def written(name, content, size=None):
    """With `size`, a sparse file."""
    with (FOLDER / name).open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.truncate(size)
    return FOLDER / name


def wav(rate, channels=1, seconds=0.01):
    with wave.open(str(FOLDER / "a.wav"), "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(b"\1\0" * channels * round(rate * seconds))
    return FOLDER / "a.wav"


def gzip_bomb(name, start, filler):
    """A gzip file that unpacks to 10 GB."""
    return written(
        name, gzip.compress(start) + gzip.compress(filler * (10**6 // len(filler))) * 10**4
    )


def stored(version, name, content, size=None):
    shutil.rmtree(FOLDER / "model", ignore_errors=True)
    shutil.copytree(TESTS / "store" / f"format-{version}", FOLDER / "model")
    return written(f"model/{name}", content, size).parent


def ours(version, table, **sizes):
    config = json.loads((TESTS / "store" / f"format-{version}" / "config.json").read_text())
    config[table] |= sizes
    return sonant.load(stored(version, "config.json", json.dumps(config)))


def theirs(**sizes):
    return sonant.load(stored(1, "config.json", json.dumps({"model_type": "wav2vec2"} | sizes)))


def convolutions(count, kernel, stride):
    return theirs(conv_dim=[1] * count, conv_kernel=[kernel] * count, conv_stride=[stride] * count)


def train(command=sonant.train, audio=CLIP, **options):
    corpus = written("corpus.jsonl", json.dumps({"audio": str(audio), "text": "push"}))
    command(corpus, FOLDER / "run", **options)


def train_on_recipe(content, size=None):
    train(recipe=written("a.toml", content, size))


def train_on_a_long_utterance():
    with warnings.catch_warnings(action="error", category=SonantWarning):
        train(audio=wav(1_000, seconds=41))


def pretrain_with_a_huge_codebook():
    model = {"filterbank": False, "conv_sizes": [1, 1, 1_024], "size": 8, "num_layers": 1}
    codebook = {"groups": 512, "entries": 32_768, "code_size": 512}
    train(sonant.pretrain, settings={"model": model, "quantizer": codebook, "data": SHORT})


def search(**options):
    sonant.load(TESTS / "store" / "format-1", **options)


ARPA = b"\\data\\\nngram 1=1000000000000\n\\1-grams:\n-1 <s>\n-1 </s>\n"
WEIGHTS = "weights, and the limit is 10,000,000,000"
CASES = [
    (lambda: read_audio(wav(768_001), 16_000), "a.wav.*768,?000"),
    (lambda: read_audio(wav(999), 16_000), "a.wav.*1,?000"),
    (lambda: read_audio(wav(8_000, 65), 16_000), "a.wav has 65 channels"),
    (lambda: read_corpus(written("a.jsonl", "{" + " " * 2**24, 2**40)), "line 1.*16,000,000"),
    (lambda: read_corpus(written("a.json", "[\n" + f'"{"a" * 2**20}",\n' * 16)), "array of more"),
    (lambda: read_corpus(written("a.jsonl", '{"audio": ' + "[" * 10**6)), "nested too deeply"),
    (lambda: read_corpus(gzip_bomb("a.jsonl.gz", b"{", b" ")), "200 times its size"),
    (lambda: read_corpus(written("a.csv", "audio,text\na.wav," + "a" * 2**17)), "line 2.*131,072"),
    (lambda: read_corpus(written("a.csv", "Title\n" * 21 + "audio,text\n")), "first 20 lines"),
    (lambda: read_text_to_align(written("a.txt", f"{'a ' * 500}\n" * 10_001, 2**40)), "10,000,000"),
    (lambda: sonant.load(TESTS / "store" / "format-3").speak("a" * 200_001), "limit is 200,000"),
    (lambda: read_lexicon(written("a.dict", "a A", 2**40)), "50,000,000 bytes"),
    (lambda: read_lexicon(written("a.dict", "a" + " A" * 500)), "line 1.*1,000 characters"),
    (lambda: LanguageModel(written("a.arpa", ARPA + b"\\end\\")), "says 1,000,000,000,000"),
    (lambda: LanguageModel(written("a.arpa", ARPA, 2**40)), "line 6.*1,048,576 characters"),
    (lambda: LanguageModel(written("a.arpa", f"{'a' * 999}\n" * 3_000, 2**40)), "near its start"),
    (lambda: LanguageModel(gzip_bomb("a.arpa.gz", ARPA, b"\n")), "100 times its size"),
    (partial(search, beam=2_001), "2,000"),
    (partial(search, hotwords=["a"] * 10_001), "10,000 hotwords"),
    (partial(search, batch_seconds=1e9), "100,000"),
    (partial(train_on_recipe, "#\n" * 10**5, 2**40), "100,000 characters"),
    (partial(train_on_recipe, "a." * 49_000 + "a = 1"), "line 1.*2,000 characters"),
    (partial(train_on_recipe, "a = " + "[\n" * 10**4), "nested too deeply"),
    (train_on_a_long_utterance, "longer than 40 s"),
    (partial(train, settings={"data.max_seconds": 601}), "600.*data.max_seconds"),
    (lambda: train(impulses=wav(1_000, seconds=21)), "a.wav.*at most 20 s"),
    (lambda: train(init=TESTS / "store" / "parakeet-tdt", settings={"adapt.rank": 1_025}), "1024"),
    (partial(train, recipe="conformer-transducer", settings={"model.durations": [1, 65]}), "64"),
    (partial(train, batch_seconds=1e9), "100000.*data.batch_seconds"),
    (partial(train, settings={"model": HUGE}), WEIGHTS),
    (partial(train, sonant.pretrain, settings={"model": HUGE, "data": SHORT}), WEIGHTS),
    (partial(train, sonant.train_voice, settings={"model.size": 32_768}), WEIGHTS),
    (partial(ours, 1, "network", size=32_769), "32768.*size"),
    (partial(ours, 1, "network", sample_rate=96_001), "96000.*sample_rate"),
    (partial(ours, 1, "network", **HUGE), WEIGHTS),
    (partial(ours, 2, "network", conv_sizes=[32_766, 32_766, 8]), "filterbank.*10,000,000"),
    (partial(ours, 2, "quantizer", groups=512, entries=32_768, code_size=32_768), "has shape"),
    (pretrain_with_a_huge_codebook, WEIGHTS),
    (partial(ours, 3, "voice", size=32_768), WEIGHTS),
    (partial(theirs, num_hidden_layers=513), "512.*num_hidden_layers"),
    (partial(theirs, hidden_size=32_768, num_attention_heads=16), WEIGHTS),
    (partial(convolutions, 10**5, 1, 512), "100,000 convolutions"),
    (partial(convolutions, 7, 2, 512), "frames a second"),
    (partial(convolutions, 7, 2, 1), "16000 frames a second"),
    (partial(convolutions, 7, 512, 2), "limit is 1 s"),
    (lambda: sonant.load(stored(1, "config.json", "{", 2**40)), "config.json.*16,000,000"),
    (lambda: sonant.load(stored(1, "vocabulary.json", "{", 2**40)), "vocabulary.json.*16,000,000"),
    (lambda: sonant.load(stored(1, "config.json", '{"a":' * 10**6)), "config.json is not valid"),
    (lambda: sonant.load(stored(1, "model.safetensors", b"\0\0\0\5" + bytes(4), 2**27)), "header"),
    (lambda: sonant.load(stored(1, "model.safetensors", b"\xff" * 9)), "model.safetensors.*header"),
]

if __name__ == "__main__":
    jax.jit(lambda: 0)()  # XLA's threads count against the cap, and there is one for each core.
    used = 1_024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    resource.setrlimit(resource.RLIMIT_DATA, (used + MORE_BYTES,) * 2)
    for case, expected in CASES:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Its signal ends the process.
        try:
            case()
            message = "It was accepted."
        except (SonantError, SonantWarning) as error:
            message = str(error)
        print(json.dumps([message, expected]), flush=True)
