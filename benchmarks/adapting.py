"""Adapts pretrained models with the default options, and scores them beside their bases.

    python benchmarks/adapting.py accented accented-whisper [--keep DIR]
    python benchmarks/adapting.py french russian french-new-head russian-new-head [--minutes N]

On `accented` it also measures what a model forgets, and whether it keeps its style. Time and memory
are those of the whole `sonant train` process, with nothing compiled beforehand. The exit status is
1 if a run misses a target.
"""

import argparse
import json
import sys
import tempfile
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np
from runs import steps_of
from setting import DATA, describe_machine, in_new_process
from training import train

MOST_MINUTES, MOST_BYTES, MOST_STYLE_CHANGE = 30, 8e9, 0.05
# The most WER that a model may gain on speech that it was not adapted to.
FORGETTING = {"librispeech/dev": 0.005, "languages/de": 0.02, "languages/fr": 0.02}


class Job(NamedTuple):
    corpus: str
    init: str
    least_gain: float = 0.0
    max_cer: float = 1.0
    checks_forgetting: bool = False


JOBS = {
    "accented": Job("accented", "parakeet", least_gain=0.25, checks_forgetting=True),
    "accented-whisper": Job("accented", "whisper-small", least_gain=0.2),
    "french": Job("french", "parakeet", max_cer=0.05),
    "russian": Job("russian", "parakeet", max_cer=0.05),
    "french-new-head": Job("french", "parakeet-ctc", max_cer=0.1),
    "russian-new-head": Job("russian", "parakeet-ctc", max_cer=0.1),
}


def measure(model, job, hypotheses):
    """Its error rates, and the shares of its test transcripts with capitals and punctuation."""
    import sonant

    model, test = sonant.load(model), DATA / job.corpus / "test.jsonl"
    # Told the language, Whisper gains nothing from learning not to mistake an accent for another.
    language = "en" if job.init.startswith("whisper") else None
    utterances = sonant.read_corpus(test)
    texts = [each.text for each in model.transcribe_all(utterances, language=language)]
    rows = (json.dumps({"id": x.id, "text": y}) for x, y in zip(utterances, texts, strict=True))
    hypotheses.write_text("\n".join(rows))
    normalize = "english" if job.corpus == "accented" else "basic"
    score = sonant.evaluate(test, hypotheses=hypotheses, normalize=normalize)
    found = {"WER": score.wer, "CER": score.cer}
    if job.corpus == "accented":
        found["With capitals"] = np.mean([text != text.lower() for text in texts])
        found["With punctuation"] = np.mean([any(map(is_punctuation, text)) for text in texts])
    for name in FORGETTING if job.checks_forgetting else ():
        found[name] = sonant.evaluate(DATA / f"{name}.jsonl", model).wer
    return found


def is_punctuation(character):
    return unicodedata.category(character)[0] == "P" and character not in "'-"


def adapt_and_score(name, scratch, options):
    """Print the job's figures, and return whether they meet the targets."""
    job, run = JOBS[name], Path(scratch, name, "run")
    minutes, peak = train(DATA / job.corpus / "train.jsonl", run, [f"--init={job.init}", *options])
    print(f"\n{name}: {len(steps_of(run))} steps, {minutes:.1f} minutes, {peak / 1e9:.1f} GB")
    base = in_new_process(measure, job.init, job, run.with_name("base.jsonl"))
    adapted = in_new_process(measure, run, job, run.with_name("adapted.jsonl"))
    for key in base:
        print(f"| {key} | {base[key]:.2%} | {adapted[key]:.2%} |", flush=True)
    change = {key: adapted[key] - base[key] for key in base}
    return (
        minutes <= MOST_MINUTES
        and peak <= MOST_BYTES
        and adapted["WER"] <= (1 - job.least_gain) * base["WER"]
        and adapted["CER"] <= job.max_cer
        and all(change[key] <= most for key, most in FORGETTING.items() if key in change)
        and all(abs(change[key]) <= MOST_STYLE_CHANGE for key in base if key.startswith("With"))
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="+", choices=list(JOBS))
    parser.add_argument("--keep", metavar="DIR", help="Leave the runs in this folder.")
    parser.add_argument("--minutes", metavar="N", help="Pass this to `sonant train`.")
    options = parser.parse_args()
    budget = [f"--minutes={options.minutes}"] if options.minutes else []
    print(describe_machine(), "\n\n| Figure | Base | Adapted |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        met = [adapt_and_score(name, options.keep or scratch, budget) for name in options.jobs]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
