"""Holds streams to the offline run, to the clock, and to flat memory.

    python benchmarks/streaming.py equal edges endurance --model RUN
    python benchmarks/streaming.py phrases [--no-vad] [--corpus MANIFEST]
    python benchmarks/streaming.py windows --model wav2vec2 [--corpus MANIFEST]

`equal` streams each test clip of `an4` in pushes of four sizes at two rates. `edges` varies how
those clips begin and end. `endurance` streams them, joined, again and again for three hours.
`phrases` streams the default model on a third of `librispeech`, joined with pauses of faint noise.
`windows` streams a model that runs on a sliding window, on half of `librispeech`.
The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from setting import DATA, describe_machine, peak_bytes

import sonant
from sonant.cli import process
from sonant.text import score
from sonant.text.scoring_normalizers import normalize_english

HOURS, MOST_GROWTH = 3, 1.25
MOST_LOST, LONGEST_DELAY = 0.03, 2.5
MOST_LOST_BY_PHRASE, LONGEST_FINAL_DELAY = 0.015, 1.5


def final_words(events):
    return [word for event in events if event.type == "final" for word in event.words]


def pushes(samples, sizes):
    done = 0
    while done < len(samples):
        yield samples[done : (done := done + next(sizes))]


def wer(model, utterances, hypotheses):
    references = [model.normalizer(each.text) for each in utterances]
    return score(
        references, [model.normalizer(" ".join(w.word for w in words)) for words in hypotheses]
    ).wer


def equal(model, _):
    utterances, rng, met = (
        sonant.read_corpus(DATA / "an4" / "test.jsonl"),
        np.random.default_rng(0),
        True,
    )
    print("| Rate | Pushes | Clips with the offline words and times |\n|---|---|---|")
    for rate in (16_000, 44_100):
        clips = [sonant.read_audio(each.audio, rate) for each in utterances]
        offline = [model.transcribe(clip, sample_rate=rate).words for clip in clips]
        for name, sizes in {
            "1 sample": [1],
            "10 ms": [rate // 100],
            "333 ms": [round(0.333 * rate)],
            "Random": rng.integers(rate // 2, size=997).tolist(),
        }.items():
            same, sizes = 0, itertools.cycle(sizes)
            for clip, expected in zip(clips, offline, strict=True):
                stream = model.stream(sample_rate=rate)
                events = [event for push in pushes(clip, sizes) for event in stream.push(push)]
                pair = final_words(events + stream.finish()), expected
                ours, theirs = ([(w.word, w.start, w.end) for w in words] for words in pair)
                same += ours == theirs
            print(f"| {rate:,} | {name} | {same} of {len(clips)} |", flush=True)
            met &= same == len(clips)
    return met


def edges(model, corpus):
    """Sound is what lies within 30 dB of a clip's loudest 10 ms."""
    utterances, rate = sonant.read_corpus(corpus or DATA / "an4" / "test.jsonl"), 16_000
    dither, hypotheses = (
        np.random.default_rng(0).integers(-1, 2, 5 * rate) / 2**15,
        defaultdict(list),
    )
    for each in utterances:
        clip = sonant.read_audio(each.audio, rate)
        power = (clip[: len(clip) // 160 * 160].reshape(-1, 160) ** 2).mean(axis=1)
        sound = 160 * np.flatnonzero(power > power.max() / 1_000)
        for name, samples in {
            "As recorded": clip,
            "Cut at the first sound": clip[sound[0] :],
            "Cut at the last sound": clip[: sound[-1] + 160],
            "After 5 s of dither": np.r_[dither, clip],
        }.items():
            hypotheses[name].append(model.transcribe(samples, sample_rate=rate).words)
    rates = {name: wer(model, utterances, words) for name, words in hypotheses.items()}
    print(*(f"{name}: {errors:.1%} WER" for name, errors in rates.items()), sep="\n")
    return max(rates.values()) <= 2 * rates["As recorded"]


def endurance(model, corpus):
    utterances, rate = sonant.read_corpus(corpus or DATA / "an4" / "test.jsonl"), model.sample_rate
    clips = [np.r_[sonant.read_audio(each.audio, rate), np.zeros(rate)] for each in utterances]
    joined, stream = np.concatenate(clips, dtype=np.float32), model.stream(sample_rate=rate)
    references, rounds = sonant.Utterance("all", Path(), " ".join(e.text for e in utterances)), []
    while len(rounds) * len(joined) < HOURS * 3_600 * rate:
        times, events = [], []
        for push in pushes(joined, itertools.repeat(round(stream.delay_seconds * rate))):
            began = time.perf_counter()
            events += stream.push(push)
            times.append(time.perf_counter() - began)
        rounds.append(
            (np.median(times), peak_bytes(), wer(model, [references], [final_words(events)]))
        )
    print("| Minutes | Median step | Peak memory | WER |\n|---|---|---|---|")
    first, last = np.mean(rounds[:3], axis=0), np.mean(rounds[-3:], axis=0)
    minutes = 3 * len(joined) / rate / 60
    for name, (step, peak, errors) in (("First", first), ("Last", last)):
        print(
            f"| {name} {minutes:.0f} | {step * 1e3:.1f} ms | {peak / 1e6:.0f} MB | {errors:.1%} |"
        )
    return (last <= MOST_GROWTH * first).all()


def windows(model, corpus):
    """The delay is the stated one, and then the time that the slowest steps take."""
    utterances, rate = (
        sonant.read_corpus(corpus or DATA / "librispeech" / "test.jsonl")[::2],
        16_000,
    )
    clips, hypotheses, times = [sonant.read_audio(each.audio, rate) for each in utterances], [], []
    offline = [each.words for each in model.transcribe_all(utterances)]
    for clip in clips[:1] + clips:  # The first is run twice, once to compile.
        stream, events, times = model.stream(sample_rate=rate), [], times if hypotheses[1:] else []
        for push in pushes(clip, itertools.repeat(rate)):
            began = time.perf_counter()
            events += stream.push(push)
            times.append(time.perf_counter() - began)
        hypotheses.append(final_words(events + stream.finish()))
    whole, live = wer(model, utterances, offline), wer(model, utterances, hypotheses[1:])
    busy, delay = (
        sum(times) * rate / sum(map(len, clips)),
        stream.delay_seconds + np.quantile(times, 0.95),
    )
    print(f"WER {live:.2%}, and {whole:.2%} offline. Busy {busy:.0%} of the time.")
    print(
        f"The delay is {stream.delay_seconds} s, and with computing {delay:.2f} s in 95% of steps."
    )
    return live - whole <= MOST_LOST and busy < 1 and delay <= LONGEST_DELAY


def phrases(model, corpus):
    """A final's delay runs from the end of its last word, on a clock that counts the computing."""
    utterances = sonant.read_corpus(corpus or DATA / "librispeech" / "test.jsonl")[::3]
    rate, rng = 16_000, np.random.default_rng(0)
    gaps = (rng.normal(0, 1e-3, rng.integers(3 * rate // 2)) for _ in utterances)
    clips = (np.r_[sonant.read_audio(each.audio, rate), next(gaps)] for each in utterances)
    joined = np.concatenate(list(clips), dtype=np.float32)
    for seconds in (1, 2, 3, 6, 8, 11, 16, 21):
        model.warm_up([joined[: seconds * rate]])
    stream, events, delays, clock, busy = model.stream(sample_rate=rate), [], [], 0, 0
    for number, push in enumerate(pushes(joined, itertools.repeat(rate // 20)), 1):
        began = time.perf_counter()
        events += (new := stream.push(push))
        busy += (spent := time.perf_counter() - began)
        clock = max(clock, number / 20) + spent
        ends = [each.words[-1].end for each in new if each.type == "final" and each.words]
        delays += [(clock - end, number / 20 - end) for end in ends]
    reference = normalize_english(" ".join(each.text for each in utterances))
    texts = (
        " ".join(word.word for word in final_words(events + stream.finish())),
        model.transcribe(joined, sample_rate=rate).text,
    )
    live, whole = (score([reference], [normalize_english(text)]).wer for text in texts)
    seconds, (delays, waits) = len(joined) / rate, np.transpose(delays)
    print(f"{seconds / 60:.1f} minutes: WER {live:.2%}, and {whole:.2%} offline.")
    print(
        f"{len(delays)} finals, a median of {np.median(delays):.2f} s after their last word "
        f"({np.median(waits):.2f} s without computing), and 95% within "
        f"{np.quantile(delays, 0.95):.2f} s."
    )
    print(f"Busy {busy / seconds:.0%} of the time. Peak memory {peak_bytes() / 1e6:.0f} MB.")
    is_quick = busy < seconds and np.median(delays) <= LONGEST_FINAL_DELAY
    return live - whole <= MOST_LOST_BY_PHRASE and is_quick


def main():
    checks = {each.__name__: each for each in (equal, edges, endurance, phrases, windows)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="+", choices=list(checks))
    parser.add_argument("--model")
    parser.add_argument("--corpus", metavar="MANIFEST")
    parser.add_argument("--vad", action=argparse.BooleanOptionalAction)
    options = parser.parse_args()
    process.keep_freed_memory()
    print(describe_machine(), end="\n\n", flush=True)
    model = sonant.load(options.model, vad=options.vad)
    met = [checks[name](model, options.corpus) for name in options.checks]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
