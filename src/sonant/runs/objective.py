"""The datasets and the task of a recogniser's run, by the kind of its head."""

import functools
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from sonant.audio import read_utterance
from sonant.decode.options import DecodeOptions
from sonant.evaluation.normalization import Normalization
from sonant.models.family import head_of
from sonant.recognition.recognizer import Recognizer
from sonant.records import Utterance
from sonant.runs.adapting.end_marks import fit_end_marks
from sonant.runs.adapting.references import Speller, lacking_styles, restyled_texts
from sonant.runs.adapting.windows import Windows, check_languages
from sonant.runs.initial_model import InitialModel
from sonant.runs.prepared import RunSetup
from sonant.runs.recipe import RecognitionRecipe
from sonant.runs.splitting import DataSplit
from sonant.tasks.augmentation import Augmentation
from sonant.tasks.batches import Batches
from sonant.tasks.ctc import CtcTask
from sonant.tasks.dataset import Dataset
from sonant.tasks.reading import Reader
from sonant.tasks.recognition import Normalize, RecognitionTask
from sonant.tasks.seq2seq import Seq2SeqTask
from sonant.tasks.transducer import TransducerTask
from sonant.text.languages import find_english

# Of `--minutes`. In it a model transcribes more speech than it then trains on.
_RESTYLING_SHARE = 0.25


class Objective(NamedTuple):
    """A task and its data.

    Attributes:
        base: Gives the model of `--init`, ready to transcribe.
        restyle: Gives the task's texts that model's style, for a run of so many steps, or 0 if that
            is not yet known. It writes to the run's folder, and must come before the first batch.
    """

    task: RecognitionTask
    batches: Batches
    valid: Dataset
    normalize: Normalize
    base: Callable[[], Recognizer]
    restyle: Callable[[int], None]


def build_objective(
    setup: RunSetup,
    config: RecognitionRecipe,
    initial: InitialModel,
    split: DataSplit,
    augmentation: Augmentation | None,
) -> Objective:
    module, vocabulary, problems = initial.model.module, initial.vocabulary, setup.folder.problems
    head, data, adapt = head_of(config.model), config.data, config.adapt
    kind = "ctc" if adapt and not initial.keeps_head else head.kind
    spell = Speller(vocabulary, initial.normalizer) if adapt else initial.normalizer
    base = functools.cache(partial(_recognizer, initial, is_plain=adapt is not None))
    corpus, held_out, restyled = split.train, split.valid, dict[str, str]()
    restyles = adapt and adapt.restyle and initial.keeps_head
    lacking = lacking_styles(corpus.utterances, initial.normalizer) if restyles else {}
    read: Reader = read_utterance
    options: dict[str, Any] = {"flush": getattr(module, "flush", 0)}  # Only a causal one has any.

    if kind == "seq2seq":
        format, size = module.prompt_format(vocabulary), module.window_samples
        check_languages(corpus.utterances, head.languages)
        mixture = setup.sources.mixture
        windows = Windows(
            corpus,
            size=int(size * min(*data.speeds, 1)),
            max_tokens=format.max_tokens,
            count_tokens=lambda text: len(vocabulary.tokenize(spell(text))),
            style_of=lambda each: (lacking.get(each.id), mixture.source_of(each)),
            problems=problems,
        )
        language = windows.set_language(format, base)
        held_out = held_out._replace(
            utterances=[replace(x, language=x.language or language) for x in held_out.utterances]
        )
        corpus, read, options = windows.corpus, windows.read, {"window_samples": size}

    options["front_end"] = initial.model.front_end
    varied = {"speeds": data.speeds, "edge_share": data.edge_share, "augmentation": augmentation}
    train = setup.dataset(corpus, "train", read=read, **varied, **options)
    valid = setup.dataset(held_out, "valid", **options)
    window = train.window_of(module)
    batches, normalize = setup.batches(train, window), _normalize(initial, valid.utterances, adapt)

    def for_use(model: Any) -> Any:
        model = initial.model.for_use(model)
        if kind == "seq2seq" or not restyled:  # Whisper's head has no bias, and it seldom wavers.
            return model
        copy = int(np.abs(np.log(data.speeds)).argmin())
        return fit_end_marks(
            model, task=task, dataset=train, copy=copy, vocabulary=vocabulary, texts=restyled
        )

    texts: dict[str, Any] = {
        "vocabulary": vocabulary,
        "text_of": lambda each: spell(restyled.get(each.id, each.text or "")),
        "normalize": normalize,
        "for_use": for_use,
    }
    task: RecognitionTask
    if kind == "seq2seq":
        task = Seq2SeqTask(batches, valid, format=format, **texts)
    elif kind == "transducer":
        task = TransducerTask(batches, valid, **texts)
    else:
        task = CtcTask(
            batches, valid, window=window, note_too_short=problems.found_too_short, **texts
        )
        if corpus.exact:
            problems.too_short(task.too_short(), len(corpus.utterances), len(data.speeds))

    def restyle(steps: int) -> None:
        if not lacking:
            return
        first = islice(task.batches(), min(steps or batches.per_epoch, batches.per_epoch))
        rows = ([row] if isinstance(row, str) else row for batch in first for row in batch.ids)
        found = restyled_texts(
            {each: lacking[each.id] for each in corpus.utterances if each.id in lacking},
            base,
            used=[id for row in rows for id in row],
            seconds=60 * _RESTYLING_SHARE * (setup.sources.minutes or math.inf),
            normalizer=initial.normalizer,
            read=read,
            file=setup.folder.restyled,
            progress=setup.progress,
        )
        restyled.update(found)

    return Objective(task, batches, valid, normalize, base, restyle)


def _recognizer(initial: InitialModel, *, is_plain: bool) -> Recognizer:
    """A plain one takes each clip whole and once, as training does."""
    assert initial.baseline is not None
    options = DecodeOptions(
        vad=False, fallback=head_of(initial.baseline.network.config).kind != "seq2seq"
    )
    return Recognizer(initial.baseline, options=options if is_plain else None)


def _normalize(initial: InitialModel, valid: Sequence[Utterance], adapt: object) -> Normalize:
    """An adapted model's capitals and punctuation are not scored, as in `sonant evaluate`."""
    if not adapt or initial.normalizer.remove_punctuation:
        return lambda utterance, text: initial.normalizer(text)
    is_english = 2 * sum(find_english([each.text or "" for each in valid])) > len(valid)
    return Normalization(valid, "english" if is_english else "basic", None)
