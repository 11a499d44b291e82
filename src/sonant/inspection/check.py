"""Finding what in a corpus would spoil training. JAX is imported only with a model."""

import os
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from sonant.corpus.languages import require_languages, with_language_codes
from sonant.corpus.reading import read_corpus, read_rows
from sonant.corpus.splits import ALL
from sonant.defaults import num_cores
from sonant.errors import UsageError, collecting_warnings, name_some, warn
from sonant.files import OutputFile
from sonant.inspection import rules
from sonant.inspection.clean_manifest import check_clean_path, write_clean_manifest
from sonant.inspection.problems import KINDS, Problem, by_kind
from sonant.inspection.ranking import RankedTranscript, fit_problems, rank
from sonant.inspection.rules import Entry
from sonant.inspection.scanning import AudioStats, scan
from sonant.records import Progress, Utterance, no_progress
from sonant.reports.page import check_report
from sonant.text import Normalizer

if TYPE_CHECKING:
    from sonant.recognition.recognizer import Recognizer

_Path = str | os.PathLike[str]
_BIN_STARTS = (0, 1, 2, 4, 8, 12, 16, 20, 30, rules.LONG_SECONDS)
_MAX_WORKERS = 16


class Bin(msgspec.Struct, frozen=True):
    """The utterances that last from `start` seconds to under `end`, which the last bin lacks."""

    start: float
    end: float | None
    utterances: int


class CorpusCheck(msgspec.Struct, frozen=True):
    """What a corpus holds, and what is wrong with it.

    Attributes:
        clean: The number of utterances without a fault.
        hours: The audio that could be decoded, whatever length the corpus states.
        speakers: The number that are named.
        shared_speakers: How many of those `valid` names too, if it was given.
        sample_rates, channels: The utterances at each rate in Hz, and with each number of channels.
        characters_per_second: The median speaking rate, if any utterance has one.
        durations: A histogram.
        problems: Kind by kind. Doubtful transcripts come first, in the order of `ranking`.
        ranking: With a model, every transcript that has audio, the worst fit first.
        seconds: The time that the check took.
    """

    utterances: int
    clean: int
    hours: float
    speakers: int
    shared_speakers: int | None
    sample_rates: dict[int, int]
    channels: dict[int, int]
    characters_per_second: float | None
    durations: tuple[Bin, ...]
    problems: tuple[Problem, ...]
    ranking: tuple[RankedTranscript, ...]
    seconds: float


def check_corpus(
    corpus: _Path,
    *,
    valid: _Path | None = None,
    model: "Recognizer | _Path | None" = None,
    write_clean: _Path | None = None,
    report: _Path | None = None,
    workers: int | None = 1,
    progress: Progress = no_progress,
    **options: Any,
) -> CorpusCheck:
    """Decode all of a corpus, describe it, and list its faults and notes.

    Args:
        corpus: Recordings with transcripts. All its splits are checked, unless one is named.
        valid: A corpus that should have nothing in common with it.
        model: A recogniser, or what `sonant.load` takes, to rank the transcripts with.
        write_clean: A new file, for a manifest of the utterances without a fault.
        report: An HTML file to write, which lists the problems and plays them.
        workers: The processes that decode, or None for one on each core. With more than one, a
            script must make this call under `if __name__ == "__main__":`.
        progress: Called with the stage, how much of it is done, and its total.
        options: `precision`, `batch_seconds`, `lm`, `beam` and the like, for `sonant.load`.

    Raises:
        CorpusError: A listing cannot be read. Audio that cannot is a problem, and not an error.
    """
    if workers is not None and workers < 1:
        raise UsageError(f"workers must be 1 or more, not {workers}.")
    clean_file = None if write_clean is None else check_clean_path(Path(write_clean))
    page = None if report is None else check_report(Path(report), "Corpus report")
    with collecting_warnings() as warnings:
        result, utterances, recognizer = _check(
            corpus, valid, partial(_recognizer, model, options), clean_file, workers, progress
        )
    if page is not None:
        from sonant.reports.check import check_page  # Only a report needs its imports.

        facts = {"Corpus": str(corpus), **({"Validation set": str(valid)} if valid else {})}
        facts |= (
            recognizer.describe()
            if recognizer
            else {"Model": "None: give --model to check the transcripts"}
        )
        facts["Audio"] = f"{result.hours * 60:,.1f} minutes, of {result.speakers:,} named speakers"
        kinds = {KINDS[kind]: group for kind, group in by_kind(result.problems).items()}
        page.write(check_page(facts, list(warnings), result, kinds, utterances).encode())
    return result


def _check(
    corpus: _Path,
    valid: _Path | None,
    load: Callable[[], "Recognizer | None"],
    clean_file: OutputFile | None,
    workers: int | None,
    progress: Progress,
) -> tuple[CorpusCheck, list[Utterance], "Recognizer | None"]:
    started = time.monotonic()
    rows = [] if clean_file is None else read_rows(corpus, default_split=ALL)
    utterances = [row.utterance for row in rows] or read_corpus(corpus, default_split=ALL)
    held_out = [] if valid is None else read_corpus(valid, default_split="dev")
    if recognizer := load():
        utterances = with_language_codes(utterances, recognizer.options.language)
        require_languages(utterances, recognizer.languages)

    both = utterances + held_out
    scanned = scan(both, workers=workers or min(num_cores(), _MAX_WORKERS), progress=progress)
    entries = list(map(_entry, both, scanned))
    entries, valid_entries = entries[: len(utterances)], entries[len(utterances) :]
    if unread := [each.utterance.id for each in valid_entries if each.stats is None]:
        warn(f"The audio of {name_some(unread, 5)} in {valid} cannot be read. Check it too.")

    spoken = [entry.utterance for entry in rules.with_speech(entries)]
    ranking, differences = rank(recognizer, spoken, progress=progress) if recognizer else ([], {})
    problems = [
        *fit_problems(ranking, differences),
        *chain.from_iterable(map(rules.reading_problems, utterances, scanned)),
        *rules.level_problems(entries),
        *rules.spelling_problems(entries),
        *rules.rate_problems(entries),
        *rules.ctc_problems(entries),
        *rules.overlap_problems(entries, valid_entries),
    ]
    problems += rules.duplicate_problems(entries, _faulty(problems))
    faulty, named = _faulty(problems), {each.id for each in problems}
    places = {
        x.id: {"audio": str(x.audio), "offset": x.offset} for x in utterances if x.id in named
    }
    problems = [msgspec.structs.replace(each, **places[each.id]) for each in problems]
    clean = [index for index, each in enumerate(utterances) if each.id not in faulty]
    if clean_file is not None and clean:
        write_clean_manifest(clean_file, ((rows[n], entries[n].seconds) for n in clean))
    elif clean_file is not None:
        warn(f"Every utterance has a fault, so {clean_file.path} is not written.")

    measured, rates = [e.stats for e in entries if e.stats], rules.speaking_rates(entries)
    speakers = _speakers(utterances)
    result = CorpusCheck(
        utterances=len(entries),
        clean=len(clean),
        hours=round(sum(each.seconds for each in measured) / 3600, 6),
        speakers=len(speakers),
        shared_speakers=None if valid is None else len(speakers & _speakers(held_out)),
        sample_rates=dict(Counter(each.sample_rate for each in measured).most_common()),
        channels=dict(Counter(each.num_channels for each in measured).most_common()),
        characters_per_second=round(statistics.median(rates), 2) if rates else None,
        durations=_histogram([each.seconds for each in measured]),
        problems=tuple(chain.from_iterable(by_kind(problems).values())),
        ranking=tuple(ranking),
        seconds=round(time.monotonic() - started, 3),
    )
    return result, utterances, recognizer


def _recognizer(model: "Recognizer | _Path | None", options: dict[str, Any]) -> "Recognizer | None":
    if isinstance(model, str | os.PathLike):
        from sonant.loading import load_recognizer

        model = load_recognizer(model, **options)
    elif options and model is None:
        raise UsageError(f"Without --model nothing is recognised: leave out {', '.join(options)}.")
    elif options:
        raise UsageError(f"The model is loaded already. Give {', '.join(options)} to sonant.load.")
    if model is not None and not hasattr(model, "normalizer"):  # One with no CTC head raises here.
        raise UsageError("The model must be a recogniser, or the name of one.")
    return model


def _entry(utterance: Utterance, stats: AudioStats | str) -> Entry:
    text = Normalizer()(utterance.text or "")
    if isinstance(stats, str):
        return Entry(utterance, text, 0, None)
    return Entry(utterance, text, stats.seconds, stats)


def _faulty(problems: Sequence[Problem]) -> set[str]:
    return {each.id for each in problems if each.fault}


def _speakers(utterances: Sequence[Utterance]) -> set[str]:
    return {each.speaker for each in utterances if each.speaker}


def _histogram(seconds: Sequence[float]) -> tuple[Bin, ...]:
    counts = np.histogram(seconds, [*_BIN_STARTS, np.inf])[0].tolist()
    return tuple(map(Bin, _BIN_STARTS, [*_BIN_STARTS[1:], None], counts))
