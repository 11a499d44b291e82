"""Scoring a recogniser, a voice or another tool's output. JAX is imported only with a model."""

import os
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from sonant.audio.recording import AudioSelection
from sonant.corpus.languages import require_languages, with_language_codes
from sonant.corpus.reading import read_rows
from sonant.decode.options import LMWeights, language_code
from sonant.errors import CorpusError, UsageError, collecting_warnings, name_some, warn
from sonant.evaluation.groups import GroupScore, read_grouped, score_groups
from sonant.evaluation.hypotheses import check_output, hypotheses_system, write_hypotheses
from sonant.evaluation.normalization import Normalization, Normalize, check_normalize
from sonant.evaluation.system import System
from sonant.records import Progress, ScoredUtterance, Utterance, no_progress
from sonant.reports.page import check_report
from sonant.text import score
from sonant.text.intervals import bootstrap_interval, clusters_of
from sonant.text.scoring import score_utterance

if TYPE_CHECKING:
    from sonant.recognition.recognizer import Recognizer
    from sonant.synthesis.voice import Voice

_Path = str | os.PathLike[str]
# ISO 639's code for a language that is not known.
_UNDETERMINED = "und"


class Evaluation(msgspec.Struct, frozen=True, omit_defaults=True):
    """Errors pooled over a corpus. Rates are fractions.

    Attributes:
        interval: The 95% interval of `wer`: a bootstrap over speakers, or else over utterances.
        words: The number of reference words.
        utterances: The number that were scored.
        audio_seconds: Their length. With `hypotheses`, as far as the corpus states it.
        seconds: The time taken to read, transcribe and score them.
        failed: The ids of utterances that were not scored: their audio could not be read, or a
            voice could not say their text.
        normalize: The normaliser that was used, or "basic+english" if both were.
        languages: If there are several, the errors by language code, with "und" for no language.
        groups: For each field of `group_by`, the errors by its value, with "" for no value.
        skipped: The ids that "english" leaves out, because their references have no words.
        missing: The ids that `hypotheses` lacks. All their words count as deleted.
        extra, repeated: Its lines that are for no utterance, and the ids that it has twice.
        lm_weight, word_bonus, unknown_penalty: With `tune_lm`, the values found and scored with.
        unstopped: For a voice, the ids of the texts that it did not end by itself.
        recordings_wer, recordings_cer: For a voice, the same recogniser's on the corpus's audio.
        vocoder_wer, vocoder_cer: For a trained voice, those on that audio's true mel frames through
            its vocoder.
    """

    wer: float
    cer: float
    interval: tuple[float, float]
    words: int
    substitutions: int
    deletions: int
    insertions: int
    utterances: int
    audio_seconds: float
    seconds: float
    failed: tuple[str, ...]
    normalize: str
    languages: dict[str, GroupScore] = {}
    groups: dict[str, dict[str, GroupScore]] = {}
    skipped: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()
    lm_weight: float | None = None
    word_bonus: float | None = None
    unknown_penalty: float | None = None
    unstopped: tuple[str, ...] | None = None
    recordings_cer: float | None = None
    vocoder_cer: float | None = None
    recordings_wer: float | None = None
    vocoder_wer: float | None = None


def evaluate(
    corpus: _Path,
    model: "Recognizer | Voice | _Path | None" = None,
    *,
    hypotheses: _Path | None = None,
    normalize: Normalize | None = None,
    language: str | None = None,
    recognizer: "Recognizer | _Path | None" = None,
    precision: str | None = None,
    batch_seconds: float | None = None,
    vad: bool | None = None,
    channels: int | str = "mix",
    track: int | str | None = None,
    group_by: Sequence[str] | str = (),
    output: _Path | None = None,
    report: _Path | None = None,
    progress: Progress = no_progress,
    tune_lm: bool = False,
    **decoding: Any,
) -> Evaluation:
    """Transcribe a corpus, or read its hypotheses, and score them with both sides normalised.

    Args:
        corpus: Recordings with transcripts.
        model: What `sonant.load` takes or gives. A voice speaks the corpus's texts, and is scored
            by a recogniser's transcripts.
        hypotheses: Another tool's output, to score with no model and no audio: JSON lines with
            `id` or `audio`, and `text`; or Kaldi's `text`.
        normalize: "model" is the form that the model writes, "english" that of the Open ASR
            leaderboard, "basic" one for any script, and "none" the text as it is. The default is
            "model" for a model that writes no punctuation. Otherwise it is "english" for the
            utterances in English, and "basic" for the rest.
        language: The ISO 639-1 code of the rows that name no language.
        recognizer: For a voice, if not the default. The options below are then its own.
        precision, batch_seconds: Passed to `sonant.load`, if the model is not loaded yet.
        vad: Whether to skip what is not speech. By default, as the model was loaded.
        channels: "mix", "split" or the number of one, for the rows that name no channel.
        track: The number or the language of an audio track, for the rows that name none.
        group_by: Fields of the corpus, to give the errors for each of their values.
        output: A JSON Lines file to write, with each utterance's hypothesis and errors.
        report: An HTML file to write, which shows each error and plays the worst utterances.
        progress: Called with the stage, how much of it is done, and its total.
        tune_lm: Find the language model's weight, bonus and penalty that suit this corpus best, and
            score with those. Give a development set, never the test set.
        decoding: The other options of decoding, such as `lm`, `beam` and `task`, for `sonant.load`.
    """
    check_normalize(normalize)
    language = None if language is None else language_code(language)
    selection = AudioSelection.parse(channels, track)
    loading = {"precision": precision, "batch_seconds": batch_seconds}
    if hypotheses is not None:
        _refuse_beside_hypotheses(
            normalize,
            model=model,
            recognizer=recognizer,
            vad=vad,
            channels=None if selection.channels == "mix" else channels,
            track=track,
            tune_lm=tune_lm or None,
            **loading,
            **decoding,
        )
    if tune_lm:
        if any(decoding.get(name) is not None for name in asdict(LMWeights())):
            raise UsageError(
                "--tune-lm finds the language model's weights. Give either it or them."
            )
        selection.refuse_split("--tune-lm needs one waveform for each text")
    report_file = None if report is None else check_report(Path(report), "Evaluation report")
    output_file = None if output is None else check_output(Path(output))
    with collecting_warnings() as warnings:
        rows = [] if output is None else read_rows(corpus, default_split="test")
        utterances, values = read_grouped(corpus, group_by, rows)
        utterances = _selected(utterances, selection)
        if hypotheses is not None:
            file = Path(hypotheses)
            system = hypotheses_system(file, utterances, corpus=corpus, language=language)
        else:
            from sonant.evaluation.transcribing import model_system

            system = model_system(
                model,
                recognizer=recognizer,
                normalize=normalize,
                language=language,
                vad=vad,
                selection=selection,
                tune_lm=tune_lm,
                loading=loading,
                decoding=decoding,
            )
        utterances = with_language_codes(utterances, system.language)
        require_languages(utterances, system.languages)
        normalization = Normalization(utterances, normalize, system.normalizer)
        evaluation, scored = _score(system, utterances, normalization, corpus, progress)
    groups = {field: score_groups(scored, each, normalization) for field, each in values.items()}
    evaluation = msgspec.structs.replace(evaluation, groups=groups)
    if output_file is not None:
        missing = set(evaluation.missing)  # Written as empty, they would not be missed again.
        write_hypotheses(output_file, [x for x in scored if x.id not in missing], utterances, rows)
    if report_file is not None:
        speakers = score_groups(scored, {x.id: x.speaker or "" for x in scored}, normalization)
        shown = groups | {"language": evaluation.languages, "speaker": speakers}
        shown = {field: scores for field, scores in shown.items() if any(scores)}
        facts = {"Corpus": str(corpus), **system.facts, **_facts(evaluation)}
        report_file.write(_page(facts, list(warnings), scored, utterances, shown, system).encode())
    return evaluation


def _score(
    system: System,
    utterances: Sequence[Utterance],
    normalization: Normalization,
    corpus: _Path,
    progress: Progress,
) -> tuple[Evaluation, list[ScoredUtterance]]:
    started = time.monotonic()
    kept, skipped = normalization.drop_empty(utterances)
    scored, failed, audio_seconds, own_fields = system.run(kept, normalization, progress)
    if not scored:
        raise CorpusError(system.if_all_fail.format(corpus=corpus))
    result = score([each.reference for each in scored], [each.hypothesis for each in scored])
    each_score = (score_utterance(each.reference, each.hypothesis) for each in scored)
    errors, words = np.array([(each.errors, each.words) for each in each_score]).T
    language_of = {each.id: each.language or _UNDETERMINED for each in kept}
    is_mixed = len({language_of[each.id] for each in scored}) > 1
    evaluation = Evaluation(
        wer=result.wer,
        cer=result.cer,
        interval=bootstrap_interval(errors, words, clusters_of([x.speaker for x in scored])[0]),
        words=result.words,
        substitutions=result.substitutions,
        deletions=result.deletions,
        insertions=result.insertions,
        utterances=len(scored),
        audio_seconds=round(audio_seconds, 3),
        seconds=round(time.monotonic() - started, 3),
        failed=tuple(failed),
        normalize=normalization.name_for(scored),
        languages=score_groups(scored, language_of, normalization) if is_mixed else {},
        skipped=tuple(skipped),
        **own_fields,
    )
    return evaluation, scored


def _page(
    facts: dict[str, str],
    warnings: list[str],
    scored: list[ScoredUtterance],
    utterances: Sequence[Utterance],
    groups: dict[str, dict[str, GroupScore]],
    system: System,
) -> str:
    from sonant.reports.evaluation import evaluation_page  # Only a report needs its imports.
    from sonant.reports.player import encode_audio, encode_utterance

    def sound_of(utterance: Utterance) -> str | None:
        if system.speak is None:
            return encode_utterance(utterance)
        samples, rate = system.speak(utterance.text or "")
        return encode_audio([samples], rate)

    facts = facts | ({"Audio on this page": "Synthetic, by the voice"} if system.speak else {})
    return evaluation_page(facts, warnings, scored, utterances, groups=groups, sound_of=sound_of)


def describe(result: Evaluation) -> dict[str, str]:
    """What there is to say beside the error rates and the counts."""
    facts = {"Normalisation": result.normalize}
    if result.skipped:
        facts["Left out, with no words in the reference"] = _listed(result.skipped)
    if result.missing:
        facts["With no hypothesis, so counted as deleted"] = _listed(result.missing)
    if result.extra:
        facts["Lines for no utterance, so not scored"] = _listed(result.extra)
    if result.repeated:
        facts["Repeated with the same text, and scored once"] = _listed(result.repeated)
    if result.unstopped is not None:
        stopped = result.utterances - len(result.unstopped)
        facts["Stopped by itself"] = f"{stopped:,} of {result.utterances:,}"
    for name, wer, cer in (
        ("The recordings", result.recordings_wer, result.recordings_cer),
        ("The recordings through the vocoder", result.vocoder_wer, result.vocoder_cer),
    ):
        if wer is not None:
            facts[name] = f"WER {wer:.2%}  CER {cer:.2%}"
    return facts


def _refuse_beside_hypotheses(normalize: str | None, **arguments: object) -> None:
    spellings = {"hotwords": "hotword", "vad": "vad or --no-vad", "fallback": "no-fallback"}
    given = [spellings.get(name, name) for name, value in arguments.items() if value is not None]
    if given := [*given, *["normalize model"] * (normalize == "model")]:
        options = ", ".join(f"--{name.replace('_', '-')}" for name in given)
        raise UsageError(
            f"With --hypotheses no model runs and no audio is read: leave out {options}."
        )


def _selected(utterances: list[Utterance], selection: AudioSelection) -> list[Utterance]:
    chosen = selection.channels if isinstance(selection.channels, int) else None
    options = ("--channels", "channel", chosen), ("--track", "track", selection.track)
    for option, field, value in options:
        others = [each.id for each in utterances if getattr(each, field) not in (None, value)]
        if value is not None and others:
            warn(
                f"{option} {value} does not apply to {len(others):,} of the {len(utterances):,} "
                f"utterances, which name their own {field}: {name_some(others, 5)}."
            )
    return list(map(selection.apply, utterances))


def _facts(result: Evaluation) -> dict[str, str]:
    length = f", lasting {result.audio_seconds / 60:,.1f} minutes" if result.audio_seconds else ""
    return {
        "Utterances": f"{result.utterances:,}{length}",
        "Words": f"{result.words:,}: {result.substitutions:,} substituted, "
        f"{result.deletions:,} deleted, {result.insertions:,} inserted",
        **describe(result),
    }


def _listed(ids: Sequence[str]) -> str:
    return f"{len(ids):,} ({name_some(ids, 3)})"
