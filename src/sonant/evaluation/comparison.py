"""`sonant.compare`: which system makes fewer errors on one corpus, and how sure that is."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from sonant.audio.recording import AudioSelection
from sonant.catalog import find_model
from sonant.corpus.languages import require_languages, with_language_codes
from sonant.corpus.lines import plain_suffix
from sonant.corpus.reading import read_transcribed
from sonant.decode.options import language_code
from sonant.errors import CorpusError, UsageError, collecting_warnings, warn
from sonant.evaluation.hypotheses import hypotheses_system
from sonant.evaluation.normalization import Normalization, Normalize, check_normalize
from sonant.evaluation.system import System
from sonant.records import Progress, ScoredUtterance, Utterance, no_progress
from sonant.reports.page import check_report, describe_options
from sonant.text.intervals import bootstrap_interval, clusters_of
from sonant.text.scoring import score_utterance

if TYPE_CHECKING:
    from sonant.recognition.recognizer import Recognizer

_Path = str | os.PathLike[str]
_FILE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".txt")
# Fewer cannot all fall on one side by less than a chance of 5%.
_FEWEST_DIFFERING = 6


class SystemScore(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its WER, with a 95% interval. `missing`, `extra` and `repeated` are as in `Evaluation`."""

    name: str
    wer: float
    interval: tuple[float, float]
    missing: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()


class SystemDifference(msgspec.Struct, frozen=True):
    """The WER of `a` minus that of `b`. It is `significant` if its 95% interval excludes 0."""

    a: str
    b: str
    wer: float
    interval: tuple[float, float]
    significant: bool

    def describe(self) -> str:
        better, worse = (self.a, self.b) if self.wer < 0 else (self.b, self.a)
        low, high = sorted(100 * each * (-1 if self.wer < 0 else 1) for each in self.interval)
        size = f"{100 * abs(self.wer):.2f} points (95% interval: {low:z.2f} to {high:z.2f})"
        if self.significant:
            return f"{better} makes fewer errors than {worse}, by {size}."
        return f"This corpus cannot tell {better} from {worse}: they differ by {size}."


class Comparison(msgspec.Struct, frozen=True):
    """Some systems on the same utterances, under the same normalisation.

    Attributes:
        differences: One for each pair of `systems`.
        resampled: What the bootstrap drew, "speakers" or "utterances". `samples` counts them.
        failed: The ids that some model could not read, and that no system is scored on.
    """

    systems: tuple[SystemScore, ...]
    differences: tuple[SystemDifference, ...]
    utterances: int
    words: int
    normalize: str
    resampled: str
    samples: int
    failed: tuple[str, ...]


def compare(
    corpus: _Path,
    systems: "Sequence[Recognizer | _Path]",
    *,
    normalize: Normalize | None = None,
    language: str | None = None,
    precision: str | None = None,
    batch_seconds: float | None = None,
    report: _Path | None = None,
    progress: Progress = no_progress,
) -> Comparison:
    """Score two or more systems, with a paired bootstrap: over speakers, if the corpus names some.

    Args:
        systems: Each is a model, as for `evaluate`, or a file of hypotheses.
        normalize: "english", "basic" or "none". By default, one of the first two by language.
        report: An HTML file to write, which plays the utterances on which they differ most.
    """
    check_normalize(normalize)
    if normalize == "model":
        raise UsageError("--normalize model differs by system. Give english, basic or none.")
    if isinstance(systems, str | os.PathLike) or len(systems) < 2:
        raise UsageError("compare takes two or more systems: models, or files of hypotheses.")
    language = None if language is None else language_code(language)
    loading = {"precision": precision, "batch_seconds": batch_seconds}
    if all(map(_is_file, systems)) and (precision or batch_seconds):
        raise UsageError("No model runs: leave out --precision and --batch-seconds.")
    page = None if report is None else check_report(Path(report), "Comparison report")
    with collecting_warnings() as warnings:
        utterances = with_language_codes(read_transcribed(corpus, "test"), language)
        # Whatever is wrong with a file or a name is found before the first model runs.
        files = [_check(each, utterances, corpus, language) for each in systems]
        normalization = Normalization(utterances, normalize, None)
        kept, _ = normalization.drop_empty(utterances)
        results, facts = [], []
        for given, file in zip(systems, files, strict=True):
            system = file or _model(given, normalize, language, loading)
            require_languages(kept, system.languages)
            results.append(system.run(kept, normalization, progress))
            facts.append(system.facts)
            del system  # One model is in memory at a time.
        failed = {id: cause for each in results for id, cause in each.failed.items()}
        scored = [[x for x in each.scored if x.id not in failed] for each in results]
        if not any(each.reference for each in scored[0]):
            raise CorpusError(
                f"No utterance of {corpus} with words could be scored by every system."
            )
        names = _unique([next(iter(each.values())) for each in facts])
        result = compare_scored(dict(zip(names, scored, strict=True)))
        if result.samples < 5:
            warn(f"With only {result.samples} {result.resampled}, few differences can be told.")
    listed = (
        {key: x.fields.get(key, ()) for key in ("missing", "extra", "repeated")} for x in results
    )
    result = msgspec.structs.replace(
        result,
        systems=tuple(
            msgspec.structs.replace(x, **y) for x, y in zip(result.systems, listed, strict=True)
        ),
        normalize=normalization.name_for(scored[0]),
        failed=tuple(failed),
    )
    if page is not None:
        from sonant.reports.evaluation import comparison_page  # Only a report needs its imports.

        options = describe_options({"normalize": result.normalize, "language": language})
        rows = {"Corpus": str(corpus), "Options": options}
        for name, each in zip(names, facts, strict=True):
            rows[name] = f"A model, with {each['Options']}" if "Model" in each else "Hypotheses"
        page.write(comparison_page(rows, list(warnings), result, scored, kept).encode())
    return result


def compare_scored(systems: dict[str, list[ScoredUtterance]]) -> Comparison:
    """Of hypotheses for the same utterances, in the same order."""
    errors = {}
    for name, scored in systems.items():
        scores = [score_utterance(each.reference, each.hypothesis) for each in scored]
        errors[name], words = np.array([(each.errors, each.words) for each in scores]).T
    clusters, resampled = clusters_of([each.speaker for each in scored])
    rates = tuple(
        SystemScore(
            name, float(each.sum() / words.sum()), bootstrap_interval(each, words, clusters)
        )
        for name, each in errors.items()
    )
    differences = []
    for a, b in itertools.combinations(errors, 2):
        change = errors[a] - errors[b]
        low, high = bootstrap_interval(change, words, clusters, is_signed=True)
        is_significant = low * high > 0 and bool(np.count_nonzero(change) >= _FEWEST_DIFFERING)
        wer = float(change.sum() / words.sum())
        differences.append(SystemDifference(a, b, wer, (low, high), is_significant))
    sizes = {
        "utterances": len(words),
        "words": int(words.sum()),
        "samples": int(clusters.max()) + 1,
    }
    return Comparison(
        rates, tuple(differences), normalize="none", resampled=resampled, failed=(), **sizes
    )


def _is_file(system: object) -> bool:
    if not isinstance(system, str | os.PathLike) or os.path.isdir(system):  # noqa: PTH112
        return False
    return os.path.lexists(system) or plain_suffix(Path(system)) in _FILE_SUFFIXES


def _check(
    system: object, utterances: Sequence[Utterance], corpus: _Path, language: str | None
) -> System | None:
    """A file's system, or None for a model."""
    if isinstance(system, str | os.PathLike):
        if _is_file(system):
            return hypotheses_system(Path(system), utterances, corpus=corpus, language=language)
        find_model(system)
    elif not hasattr(system, "transcribe_all"):
        raise UsageError(
            f"A system is a path, a name or a Recognizer, not {type(system).__name__}."
        )
    return None


def _model(
    model: "Recognizer | _Path", normalize: str | None, language: str | None, loading: dict
) -> System:
    from sonant.evaluation.transcribing import model_system

    return model_system(
        model,
        recognizer=None,
        normalize=normalize or "basic",
        language=language,
        vad=None,
        selection=AudioSelection.parse("mix", None),
        tune_lm=False,
        loading=loading,
        decoding={},
    )


def _unique(names: list[str]) -> list[str]:
    return [f"{x} ({n})" if names.count(x) > 1 else x for n, x in enumerate(names, 1)]
