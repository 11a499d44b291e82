"""Feeds changed files to Sonant's parsers, guided by coverage. It needs `pip install atheris`.

    python benchmarks/fuzz.py TARGET [--seconds 120] [--seed N] [--asan] [--replay FILE]

The targets are in fuzz_targets.py. Any exception but a `SonantError` is a finding: the first input
of each kind is saved in the current folder, and the exit status is 1. So it is for a crash, an
input that takes over 30 s, and one that takes over 3 GB.

--asan builds the native searches with GCC's address and undefined-behaviour sanitisers. Their
runtime hides coverage from atheris, so every change then starts from a sample.
"""

import argparse
import ctypes
import gc
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import traceback
import types
import warnings
import zlib
from pathlib import Path

from setting import ROOT

TARGETS = "corpus", "text", "lexicon", "recipe", "model", "arpa", "search"
PARSERS = re.compile(r"/sonant/(corpus|decode|models|store|text|runs/recipe)|/tomllib/")
# Changes of single bytes seldom give a well-formed value, so half of all changes swap a whole one.
VALUE = re.compile(rb'"[^"\n]*"|\[[^][]*\]|[-+.\w]+')
VALUES = [
    *b"0 1 2 3 -1 7 64 511 512 32768 4294967296 0.5 -0.0 1e-320 1e29 -1e29 1e308 1e999".split(),
    *b'nan inf -inf true false null [] {} [[]] [0] [512,512,512] "" " " "/" ".." "~x"'.split(b" "),
    *rb'"\u0000" "\ud800" "\n" 1979-05-27 , ; | \ <s> </s> <unk>'.split(),
    *(each.encode() for each in ("\ufeff", "\u2028", "\x85", "İ", "²", "٣", "\r", "\t", "\0")),
    *(b"9" * 400, b"9" * 5_000, b"[" * 1_500, b'"' + b"a" * 5_000 + b'"'),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=120, help="of CPU time")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--asan", action="store_true")
    parser.add_argument("--replay", type=Path, help="Run one saved input.")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.scratch:
        return fuzz(options)
    # libFuzzer ends its process abruptly, and the sanitiser must be loaded before Python is.
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | (build_sanitized(Path(scratch)) if options.asan else {})
        command = [sys.executable, *sys.argv, f"--scratch={scratch}"]
        return subprocess.run(command, env=environment).returncode


def build_sanitized(scratch):
    """Build the library, and return the environment that it needs."""
    sources = (ROOT / "src" / "sonant" / "decode" / "native").glob("*.cc")
    flags = "-std=c++17 -O1 -g1 -shared -fPIC -D_GLIBCXX_ASSERTIONS -fno-sanitize-recover=all"
    command = ["g++", *flags.split(), "-fsanitize=address,undefined", *sources]
    subprocess.run([*command, "-o", scratch / "sanitized.so"], check=True)
    runtimes = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    # Python's own allocator would hide reads past the end of a `bytes`.
    return {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:abort_on_error=1",
        "PYTHONMALLOC": "malloc",
    }


def fuzz(options):
    import atheris
    import fuzz_targets

    from sonant.decode import library
    from sonant.errors import SonantError, SonantWarning

    if options.asan:
        sanitized = ctypes.CDLL(str(options.scratch / "sanitized.so"))
        library.native = lambda: sanitized
    warnings.simplefilter("ignore", SonantWarning)
    samples = getattr(fuzz_targets, options.target)(options.scratch)
    # atheris's own hook does not see the imports of an editable install.
    for each in gc.get_objects():
        if type(each) is types.FunctionType and PARSERS.search(each.__code__.co_filename):
            atheris.instrument_func(each)
    originals = [sample.path.read_bytes() for sample in samples]
    findings, counts = set(), {"inputs": 0, "accepted": 0}

    def run(data):
        """The first byte chooses a file, and the rest stands in for its content."""
        index = data[0] % len(samples)
        samples[index].path.write_bytes(data[1:])
        try:
            samples[index].read()
        finally:
            samples[index].path.write_bytes(originals[index])

    def test(data):
        counts["inputs"] += 1
        try:
            run(data or b"\0")
            counts["accepted"] += 1
        except SonantError:
            pass
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (type(error), last.filename, last.lineno)) not in findings:
                findings.add(kind)
                saved = Path(f"finding-{options.target}-{zlib.crc32(data):08x}")
                saved.write_bytes(data)
                print(f"{saved}:", *traceback.format_exception(error, limit=-4), flush=True)
        if time.process_time() > deadline:
            print(f"{options.target}: {counts}, {len(findings)} findings", flush=True)
            os._exit(int(bool(findings)))

    def mutate(data, max_size, seed):
        rng, data = random.Random(seed), data or b"\0"
        # Most of what coverage keeps is refused early, so a third of changes start afresh.
        content = originals[data[0] % len(samples)] if rng.random() < 1 / 3 else data[1:]
        if rng.random() < 0.5 and (values := list(VALUE.finditer(content))):
            old, new = rng.choice(values), rng.choice([rng.choice(VALUES), rng.choice(values)[0]])
            content = content[: old.start()] + new + content[old.end() :]
        else:
            content = atheris.Mutate(content, max_size)
        return (data[:1] + content)[:max_size]

    if options.replay:
        return run(options.replay.read_bytes())
    (seeds := options.scratch / "seeds").mkdir()
    for index, content in enumerate(originals):
        run(seed := bytes([index]) + content)  # A sample that is refused would test little.
        (seeds / str(index)).write_bytes(seed)
    deadline = time.process_time() + options.seconds
    flags = ["-verbosity=0", "-timeout=30", "-rss_limit_mb=3000", "-max_len=16384"]
    flags += ["-len_control=0", "-mutate_depth=2", f"-seed={options.seed}", str(seeds)]
    atheris.Setup([sys.argv[0], *flags], test, custom_mutator=mutate)
    return atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
