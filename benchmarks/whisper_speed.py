"""Times Whisper with word times on one recording, beside faster-whisper and other runtimes.

    python benchmarks/whisper_speed.py [--model NAME] [--beam N] [--seconds S] [--systems NAME...]

The recording is the start of `long`'s chapter. Each system runs warm, in a process of its own, on
all cores, and is told the language. The exit status is 1 if a target is missed.
"""

import argparse
import re
import sys
import time
from functools import partial

import numpy as np
from alignment import rows_of
from setting import CACHE, CORES, DATA, RATE, describe_machine, in_new_process, peak_bytes

import sonant
from sonant.catalog import SHORT_NAMES
from sonant.text import score
from sonant.text.scoring_normalizers import normalize_english

# For whisper-small, against the better of faster-whisper's pipelines in each.
LEAST_SPEED_UP, MOST_POINTS = 1.3, 0.5


def sonant_in(model, beam):
    recognizer = sonant.load(model, precision="int8", beam=beam, language="en")
    return lambda wave: recognizer.transcribe(wave, sample_rate=RATE).text


def faster_whisper_in(model, beam, *, batched):
    import faster_whisper

    folder = str(CACHE / "ctranslate2" / model)
    plain = faster_whisper.WhisperModel(folder, compute_type="int8", cpu_threads=CORES)
    pipeline = faster_whisper.BatchedInferencePipeline(plain) if batched else plain
    options = {"language": "en", "beam_size": beam, "word_timestamps": True, "vad_filter": True}
    return lambda wave: "".join(each.text for each in pipeline.transcribe(wave, **options)[0])


def whisper_cpp_in(model, beam):
    from pywhispercpp.model import Model

    path = str(CACHE / "ggml" / f"{model}.bin")
    options = {"n_threads": CORES, "language": "en", "token_timestamps": True}
    options |= {"beam_search": {"beam_size": beam, "patience": -1.0}, "print_progress": False}
    loaded = Model(path, params_sampling_strategy=int(beam > 1), redirect_whispercpp_logs_to=None)
    return lambda wave: " ".join(each.text for each in loaded.transcribe(wave, **options))


def transformers_in(model, beam):
    from peer import Peer

    return partial(Peer(model).transcribe_long, num_beams=beam, language="en")


SYSTEMS = {
    "Sonant": sonant_in,
    "faster-whisper": partial(faster_whisper_in, batched=False),
    "faster-whisper, batched": partial(faster_whisper_in, batched=True),
    "whisper.cpp": whisper_cpp_in,
    "Transformers": transformers_in,
}


def convert(model, names):
    hub_id = SHORT_NAMES[model].hub_id
    if "faster" in str(names) and not (folder := CACHE / "ctranslate2" / model).exists():
        from ctranslate2.converters import TransformersConverter

        files = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter(hub_id, copy_files=files).convert(str(folder), quantization="int8")
    if "whisper.cpp" in names and not (path := CACHE / "ggml" / f"{model}.bin").exists():
        import ggml_export

        path.parent.mkdir(parents=True, exist_ok=True)
        ggml_export.export(hub_id, path.with_suffix(".tmp"))
        path.with_suffix(".tmp").rename(path)


def run(name, model, beam, wave, rounds):
    """In a new process: the text, the median seconds, and the peak memory."""
    transcribe, seconds = SYSTEMS[name](model, beam), []
    # Sonant compiles one program for a lone window, and one for a batch.
    text = transcribe(wave[: (80 if name == "Sonant" else 5) * RATE])
    for _ in range(rounds):
        began = time.perf_counter()
        text = transcribe(wave)
        seconds.append(time.perf_counter() - began)
    return text, seconds and np.median(seconds), peak_bytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    models = [name for name in SHORT_NAMES if name.startswith("whisper")]
    parser.add_argument("--model", choices=models, default="whisper-small")
    parser.add_argument("--beam", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--systems", nargs="+", default=[""], metavar="PATTERN")
    options = parser.parse_args()
    names = [n for n in SYSTEMS if any(re.search(p, n, re.I) for p in ["Sonant", *options.systems])]
    rows = rows_of(DATA / "long" / "chapter.segments.jsonl")
    rows = [row for row in rows if row["start"] < options.seconds]
    wave = sonant.read_audio(DATA / "long" / "chapter.opus", RATE)[: round(rows[-1]["end"] * RATE)]
    reference = normalize_english(" ".join(row["text"] for row in rows))
    in_new_process(convert, options.model, names)
    in_new_process(run, "Sonant", options.model, options.beam, wave, 0)  # It fills the caches.

    print(f"{describe_machine()}; {options.model}, beam {options.beam}, {len(wave) / RATE:.0f} s\n")
    print("| Runtime | Seconds | Times real time | Sonant's speed-up | Memory | WER |")
    print("|---|---|---|---|---|---|")
    results = {}
    for name in names:
        arguments = name, options.model, options.beam, wave, options.rounds
        text, seconds, peak = in_new_process(run, *arguments)
        wer = 100 * score([reference], [normalize_english(text)]).wer
        results[name] = seconds, wer, peak
        speed, ratio = len(wave) / RATE / seconds, seconds / results["Sonant"][0]
        cells = f"{seconds:.1f} | {speed:.1f} | {ratio:.1f} | {peak / 1e9:.2f} GB | {wer:.2f}%"
        print(f"| {name} | {cells} |", flush=True)
    peers = [each for name, each in results.items() if name.startswith("faster")]
    if not peers or options.model != "whisper-small":
        return 0
    (seconds, wer, peak), (least_seconds, least_wer, least_peak) = (
        results["Sonant"],
        np.min(peers, 0),
    )
    misses = {
        "speed": least_seconds / seconds < LEAST_SPEED_UP,
        "WER": wer > least_wer + MOST_POINTS,
        "memory": peak > least_peak,
    }
    return "\n".join(f"The target for {name} is missed." for name in misses if misses[name]) or 0


if __name__ == "__main__":
    sys.exit(main())
