"""Measures Parakeet's WER in each precision and language, on clips apart and joined.

    python benchmarks/accuracy.py [apart] [joined] [--sets NAME...] [--every N] [--key K]

apart:  each precision without speech detection, int8 with it, and wav2vec2 on the English sets.
joined: float32 and int8 with speech detection, on each language's Common Voice clips in recordings
        of up to 30 and 120 s. Apart, those clips last about 5 s.

English is scored after the Open ASR leaderboard's normaliser, and the rest after the basic one. The
texts are cached, as `transcripts.py` says. The exit status is 1 if a target is missed.
"""

import argparse
import sys

from setting import describe_machine
from transcripts import (
    ENGLISH,
    OTHER_LANGUAGES,
    SETS,
    Sonant,
    add_options,
    normalizer_for,
    read_set,
)

from sonant.text.scoring import pool, score

JOINED_SECONDS = 30, 120
# The points of WER by which int8 may differ from float32.
POINTS = {"English, pooled": 0.3, "Other languages, pooled": 1} | dict.fromkeys(OTHER_LANGUAGES, 3)


def scores(system, sets):
    """Of each set, and pooled over English and over the other languages."""
    texts, found = system.texts(sets), {}
    for name, language, clips in sets:
        normalize = normalizer_for("parakeet", language)
        references = [normalize(clip.text) for clip in clips]
        found[name] = score(references, [normalize(texts[clip.id]) for clip in clips])
    for group, names in (("English", ENGLISH), ("Other languages", OTHER_LANGUAGES)):
        if len(parts := [found[name] for name in names if name in found]) > 1:
            found[f"{group}, pooled"] = pool(parts)
    return found


def table(title, columns):
    """Print the WERs of each column's scores, and return the targets that int8 misses."""
    print(f"\n| {title} | Words | {' | '.join(columns)} | int8 less float32 |")
    print("|---" * (len(columns) + 3) + "|")
    missed = []
    for name, exact in columns["float32"].items():
        change = 100 * (columns["int8"][name].wer - exact.wer)
        cells = (f"{each[name].wer:.2%}" if name in each else "" for each in columns.values())
        print(f"| {name} | {exact.words:,} | {' | '.join(cells)} | {change:+.2f} |", flush=True)
        if name in POINTS and abs(change) > POINTS[name]:
            missed.append(f"{title}, {name}: {change:+.2f} points, beyond {POINTS[name]}.")
    return missed


def apart(names, every, key):
    sets = [read_set(name, every) for name in names]
    columns = {
        precision: scores(Sonant(key, "parakeet", precision, vad=False), sets)
        for precision in ("float32", "bfloat16", "int8")
    }
    columns["int8, speech detection"] = scores(Sonant(key, "parakeet", "int8", vad=True), sets)
    english = [each for each in sets if each.language == "en"]
    columns["wav2vec2"] = scores(Sonant(key, "wav2vec2", "float32", vad=False), english)
    return table("Apart", columns)


def joined(names, every, key):
    missed = []
    for seconds in JOINED_SECONDS:
        sets = [read_set(name, every, seconds) for name in names if name not in ENGLISH[:-1]]
        columns = {
            precision: scores(Sonant(key, "parakeet", precision, vad=True), sets)
            for precision in ("float32", "int8")
        }
        missed += table(f"Joined, up to {seconds} s", columns)
    return missed


def main():
    parts = {part.__name__: part for part in (apart, joined)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help="apart or joined; by default both")
    add_options(parser)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    print(describe_machine())
    missed = []
    for name in options.parts or parts:
        missed += parts[name](options.sets or SETS, options.every, options.key)
    return "\n".join(missed) or 0


if __name__ == "__main__":
    sys.exit(main())
