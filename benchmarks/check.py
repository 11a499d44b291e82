"""Measures `sonant check`: its speed, its false alarms, and its ranking of spoilt transcripts.

    python benchmarks/check.py [speed] [segments] [alarms] [ranking] [--manifest FILE.jsonl]

`ranking` spoils 5% of the transcripts of the manifest and runs the command with wav2vec2.
For further seeds it scores other spoilt copies against the hypotheses of that one run. The
exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from alignment import show
from setting import DATA, SONANT, describe_machine

from sonant import read_audio
from sonant.audio.encoding import to_opus
from sonant.inspection.ranking import RankedTranscript, fit_problems, misfit
from sonant.text import Normalizer

SPOILT, TOP, SEEDS = 0.05, 0.1, 100
CORPORA = "an4", "fsdd", "french", "russian", "voice", "librispeech"


def check(*arguments):
    """The result, the seconds on the clock and on all cores, and the largest process's bytes."""
    started = time.monotonic()
    process = subprocess.Popen([*SONANT, "check", *arguments, "--json"], stdout=subprocess.PIPE)
    result = json.load(process.stdout)
    usage = os.wait4(process.pid, 0)[2]
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return result, time.monotonic() - started, cpu_seconds, usage.ru_maxrss * 1_024


def write_rows(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def costs(name, corpus, target=None):
    result, seconds, cpu_seconds, peak = check(corpus)
    audio_seconds = result["hours"] * 3600
    yield f"{name}, by the clock", audio_seconds / seconds, "hours an hour", target
    yield f"{name}, by CPU time", audio_seconds / cpu_seconds, "hours an hour", None
    yield f"{name}, largest process", peak / 1e6, "MB", None


def speed(options, scratch):
    yield from costs("Opus clips", DATA / "librispeech" / "train.jsonl", ("at least", 200))


def segments(options, scratch):
    """A minute of speech, repeated into one Opus file, which cannot be read from its middle."""
    minute = read_audio(DATA / "long" / "chapter.opus", 16_000, offset=0, duration=60)
    for minutes in (6, 60):
        (audio := scratch / f"{minutes}.webm").write_bytes(to_opus([minute] * minutes, 16_000))
        row = {"audio": audio.name, "text": "a segment of four seconds", "duration": 4}
        rows = [row | {"offset": offset} for offset in range(0, 60 * minutes, 4)]
        corpus = write_rows(audio.with_suffix(".jsonl"), rows)
        yield from costs(f"{len(rows)} segments of {minutes} minutes", corpus)


def alarms(options, scratch):
    for name in CORPORA:
        result = check(DATA / name / "train.jsonl", "--valid", DATA / name / "test.jsonl")[0]
        size = f"{name}, {result['utterances']:,} utterances"
        yield f"{size}: with faults", result["utterances"] - result["clean"], "", None
        for kind, count in Counter(each["kind"] for each in result["problems"]).items():
            yield f"{name}: {kind}", count, "", None


def spoil(texts, seed):
    """Changes to some of the `texts` by id: half are swapped in pairs, and half cut in half."""
    rng = random.Random(seed)
    ids = rng.sample([id for id in texts if " " in texts[id]], round(SPOILT * len(texts)))
    num_swapped = 2 * round(len(ids) / 4)
    changes = {id: texts[ids[n ^ 1]] for n, id in enumerate(ids[:num_swapped])}
    for id in ids[num_swapped:]:
        words = texts[id].split()
        changes[id] = " ".join(rng.choice([words[: len(words) // 2], words[len(words) // 2 :]]))
    return {id: text for id, text in changes.items() if text != texts[id]}


def caught(ranked_ids, spoilt):
    return 100 * len(set(ranked_ids[: int(TOP * len(ranked_ids))]) & set(spoilt)) / len(spoilt)


def ranking(options, scratch):
    rows = [json.loads(line) for line in options.manifest.read_text().splitlines()]
    texts = {row["id"]: row["text"] for row in rows}
    changes, folder = spoil(texts, 0), options.manifest.resolve().parent
    spoilt = [
        row | {"audio": str(folder / row["audio"]), "text": changes.get(row["id"], row["text"])}
        for row in rows
    ]
    model = "--model=wav2vec2", f"--precision={options.precision}"
    result = check(write_rows(scratch / "spoilt.jsonl", spoilt), *model)[0]
    ids = [each["id"] for each in result["ranking"]]
    yield f"Of {len(changes)} spoilt, in the top 10%", caught(ids, changes), "%", ("at least", 90)

    hypotheses, normalize = (
        {each["id"]: each["heard"] for each in result["ranking"]},
        Normalizer("upper"),
    )

    def ranked(changes):
        pairs = ((id, normalize(text), hypotheses[id]) for id, text in (texts | changes).items())
        fits = (RankedTranscript(id, misfit(*pair), *pair) for id, *pair in pairs)
        return sorted(fits, key=lambda fit: -fit.misfit)

    shares, marks = [], []
    for changes in (spoil(texts, seed) for seed in range(SEEDS)):
        fits = ranked(changes)
        shares.append(caught([fit.id for fit in fits], changes))
        doubts = {each.id: each.fault for each in fit_problems(fits)}
        marks += [doubts.get(id) for id in changes]
    yield f"The mean of {SEEDS} seeds", sum(shares) / SEEDS, "%", ("at least", 90)
    yield f"The worst of {SEEDS} seeds", min(shares), "%", None
    yield "Spoilt, and called doubtful", 100 - 100 * marks.count(None) / len(marks), "%", None
    yield "Spoilt, and called a fault", 100 * marks.count(True) / len(marks), "%", None
    doubts = list(fit_problems(ranked({})))
    yield f"Of {len(rows)} unspoilt, called doubtful", len(doubts), "", None
    yield f"Of {len(rows)} unspoilt, called a fault", sum(e.fault for e in doubts), "", None


def main():
    parts = {part.__name__: part for part in (speed, segments, alarms, ranking)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default, all")
    parser.add_argument("--manifest", type=Path, default=DATA / "librispeech" / "dev.jsonl")
    parser.add_argument("--precision", default="float32")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part called {min(unknown)}")
    print(f"{describe_machine()}\n\n| Figure | Measured | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        met = [show(parts[name](options, Path(scratch))) for name in options.parts or parts]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
