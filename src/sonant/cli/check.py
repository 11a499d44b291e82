"""`sonant check`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import sonant
from sonant.cli import options, process, terminal
from sonant.cli.options import count, option

_SHOWN, _SHOWN_RANKS, _BAR_COLUMNS = 5, 20, 40
_BY_MODEL = {"doubtful_transcript", "wrong_words"}


def check(
    corpus: options.Corpus,
    *,
    valid: Annotated[
        Path | None, option("CORPUS", "Look for overlap with this.", readable=False)
    ] = None,
    model: Annotated[
        str | None, option("MODEL", "Rank the transcripts with this model.", name="--model")
    ] = None,
    json: options.Json = False,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every problem, not the first few of each kind.")
    ] = False,
    write_clean: Annotated[
        Path | None, option("FILE", "Write a new manifest without the faulty rows.")
    ] = None,
    report: Annotated[Path | None, option("FILE.html", "Write a page that plays them.")] = None,
    workers: Annotated[int | None, count("Processes that decode. By default, one a core.")] = None,
    decoding: options.SearchOptions,
) -> None:
    """Describe a corpus, and find what would spoil training. The status is 1 if it has faults."""
    from sonant.records import to_json

    process.keep_freed_memory()
    if model is None and decoding.precision == "float32":
        decoding.precision = None  # Without a model, only another precision is a mistake.
    with terminal.progress_bar() as progress:
        result = sonant.check_corpus(
            corpus,
            valid=valid,
            model=model,
            write_clean=write_clean,
            report=report,
            workers=workers,
            progress=progress,
            **decoding.given(),
        )
    if json:
        print(to_json(result))
    else:
        lines = *_contents(result), *_problems(result, show_all), "", _verdict(result, write_clean)
        print("\n".join(map(terminal.plain, lines)))
    raise typer.Exit(int(result.clean < result.utterances))


def _contents(result: "sonant.CorpusCheck") -> Iterator[str]:
    speakers = _counted(result.speakers, "speaker") if result.speakers else "no speakers named"
    if result.shared_speakers:
        speakers += f" ({result.shared_speakers:,} also in --valid)"
    length = f"{result.hours:,.2f} hours"
    if result.hours < 1:
        length += f" ({result.hours * 60:.1f} minutes)"
    yield f"{_counted(result.utterances, 'utterance')}, {length}, {speakers}"
    if not result.sample_rates:
        return
    yield "Sample rates: " + ", ".join(f"{r:,} Hz ({n:,})" for r, n in result.sample_rates.items())
    yield "Channels: " + ", ".join(f"{c} ({n:,})" for c, n in result.channels.items())
    if result.characters_per_second is not None:
        yield f"Speaking rate: a median of {result.characters_per_second:.1f} characters a second"
    yield ""
    used = [index for index, each in enumerate(result.durations) if each.utterances]
    most = max(each.utterances for each in result.durations)
    for each in result.durations[used[0] : used[-1] + 1]:
        name = f"{each.start} s or more" if each.end is None else f"{each.start} to {each.end} s"
        bar = "#" * math.ceil(_BAR_COLUMNS * each.utterances / most)
        yield f"{name:>12} {each.utterances:>9,} {bar}".rstrip()


def _problems(result: "sonant.CorpusCheck", show_all: bool) -> Iterator[str]:
    from sonant.inspection.problems import KINDS, by_kind
    from sonant.inspection.ranking import describe_fit
    from sonant.records import describe_place

    groups = by_kind(result.problems)
    if result.ranking and not groups.keys() & _BY_MODEL:
        yield from ("", "No transcript is doubtful. These fit their audio least:")
        yield from (f"  {fit.id}: {describe_fit(fit)}" for fit in result.ranking[:_SHOWN])
    for kind, group in groups.items():
        faults = sum(each.fault for each in group)
        counts = (faults, "fault"), (len(group) - faults, "note")
        tally = " and ".join(_counted(*each) for each in counts if each[0])
        yield from ("", f"{KINDS[kind].title}: {tally}. {KINDS[kind].advice}")
        most = len(group) if show_all else _SHOWN_RANKS if kind in _BY_MODEL else _SHOWN
        for each in sorted(group, key=lambda each: not each.fault)[:most]:
            yield f"  {'fault' if each.fault else 'note '}  {each.id}: {each.message}"
            if each.offset is not None or each.audio not in each.message:
                yield f"         {describe_place(each.audio, each.offset)}"
        if len(group) > most:
            yield f"  and {len(group) - most:,} more, which --all or --json lists"


def _verdict(result: "sonant.CorpusCheck", written: Path | None) -> str:
    faulty = result.utterances - result.clean
    found = (
        f"Utterances with faults: {faulty:,} of {result.utterances:,}." if faulty else "No faults."
    )
    if written and result.clean:
        return f"{found} Wrote {_counted(result.clean, 'utterance')} to {written}"
    if faulty and result.clean:
        return f"{found} --write-clean FILE writes a manifest without them."
    return found


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
