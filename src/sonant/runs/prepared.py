"""What the three training commands share before their first step, and the run that they make."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import jax
import msgspec
import numpy as np

from sonant.catalog import SHORT_NAMES
from sonant.corpus.mixture import Mixture
from sonant.corpus.reading import read_transcribed
from sonant.errors import note
from sonant.nn import Window
from sonant.records import Progress, Utterance
from sonant.reports.training import describe_scores
from sonant.reports.verdict import Command
from sonant.runs import format_1, resume_check
from sonant.runs.data import MeasuredCorpus, Observer, measure
from sonant.runs.folder import RunFingerprint, RunFolder
from sonant.runs.recipe import PretrainingRecipe, RecognitionRecipe, VoiceRecipe
from sonant.runs.splitting import DataSplit, Splitter
from sonant.store import Pretrained
from sonant.store.voice import StoredVoice
from sonant.tasks import Task
from sonant.tasks.batches import Batches
from sonant.tasks.dataset import Dataset
from sonant.text.lexicon import Lexicon
from sonant.training import Step, make_mesh
from sonant.training.cluster import check_same_in_all
from sonant.training.loop import RateFactor, same_rate
from sonant.training.step import Trainable, all_weights

_Path = str | os.PathLike[str]
_Recipe = RecognitionRecipe | PretrainingRecipe | VoiceRecipe


class Sources(NamedTuple):
    """What the user named. `sonant.train` and `sonant.train_voice` explain each."""

    corpus: Any  # A path or, for `sonant.train`, a list of them.
    valid: _Path | None
    init: _Path | None
    recipe: _Path | None
    settings: Mapping[str, Any]
    lexicon: _Path | None = None
    noise: _Path | None = None
    impulses: _Path | None = None
    minutes: float | None = None
    weight: Sequence[float] | None = None
    command: Command | None = None  # For the report to quote.

    @property
    def mixture(self) -> Mixture:
        return Mixture.of(self.corpus, self.weight)


class ValidationSamples(NamedTuple):
    """The validation samples that a report shows, such as transcripts. samples.json keeps them.

    `update` gives samples of type `kind` from a validated step and the earlier samples.
    """

    kind: Any
    update: Callable[[Step, Any], Any]


class Baseline(NamedTuple):
    """The model of `--init`, which a run keeps unless a step beats it. It is saved as step 0."""

    model: Any
    validate: Callable[[Any], Mapping[str, float]]
    save_model: Callable[[Step, Path], None]


class PreparedRun(NamedTuple):
    """All that is needed to make the steps of a run. Fields named as in `fit` are passed to it.

    Attributes:
        facts: Describe the run in its report and its model card.
        save_model: Writes the model of a step to a folder.
        rate_scale: Scales the learning rate of the whole run.
        steps: 0 if they are yet to be fitted to a budget of time, which takes `batches`.
        valid_words: Those of the validation set, if it is scored by error rates.
    """

    config: _Recipe
    model: Any
    task: Task
    steps: int
    facts: dict[str, str]
    best_by: str
    save_model: Callable[[Step, Path], None]
    trainable: Trainable = all_weights
    rate_factor: RateFactor = same_rate
    rate_scale: float = 1.0
    validate_at: Sequence[int] = ()
    samples: ValidationSamples | None = None
    baseline: Baseline | None = None
    batches: Batches | None = None
    valid_words: int = 0


class RunSetup:
    """The stages that every run goes through, in the order of these methods.

    The run is checked against its folder and its other processes as each part becomes known. The
    folder is changed only by `record`, once nothing is left that could refuse the run.

    Attributes:
        fingerprints: Collects those of the audio, if the split is going to compare them.
    """

    def __init__(
        self,
        folder: RunFolder,
        sources: Sources,
        *,
        config: _Recipe,
        init: Pretrained | StoredVoice | None,
        progress: Progress,
        lexicon: Lexicon | None = None,
        options: Mapping[str, object] = {},
    ) -> None:
        """`options` are those beside the recipe that a resumed run may not change."""
        if config.layout.mesh:
            make_mesh(config.layout.mesh)  # So that a bad one is refused before the long work.
        self.folder, self.sources, self.progress, self._config = folder, sources, progress, config
        self._init = resume_check.model_fingerprint(init and init.network, sources.init)
        self._settings = resume_check.settings_of(config, lexicon)
        self._settings |= {name: value for name, value in options.items() if value is not None}
        resume_check.check_setup(folder, config, init=self._init, settings=self._settings)
        self._splitter = Splitter(config.model.sample_rate, folder.problems)
        compares = (sources.valid is not None or config.data.valid_share) and not folder.is_format_1
        self.fingerprints = self._splitter.fingerprints if compares else None

    def read_transcribed(
        self, read: Callable[[Utterance, int], np.ndarray], observers: Sequence[Observer] = ()
    ) -> DataSplit:
        """Measure and split a corpus with transcripts. The arguments are those of `measure`."""
        config, mixture, valid = self._config, self.sources.mixture, self.sources.valid
        assert not isinstance(config, PretrainingRecipe)
        if self.fingerprints:
            observers = [*observers, self.fingerprints.add_samples]

        def measured(utterances: list[Utterance], exact: bool | None = None) -> MeasuredCorpus:
            check_same_in_all("their number of utterances", msgspec.json.encode(len(utterances)))
            return measure(
                utterances,
                sample_rate=config.model.sample_rate,
                max_seconds=config.data.max_seconds,
                problems=self.folder.problems,
                progress=self.progress,
                exact=exact,
                read=read,
                observers=observers,
            )

        if self.folder.is_format_1:
            corpus, *others = mixture.corpora
            if others:
                raise self.folder.another_run("it had one corpus")
            return format_1.split_transcribed(corpus, valid, config=config, measure=measured)
        train = mixture.read()
        given = None if valid is None else read_transcribed(valid, "dev")
        return self.split(measured(train), None if given is None else measured(given))

    def split(self, train: MeasuredCorpus, valid: MeasuredCorpus | None) -> DataSplit:
        """Keep the audio of `valid` out of `train` or, without one, hold some of `train` out."""
        if valid is not None:
            return self._splitter.remove_overlap(train, valid)
        share, has_init = self._config.data.valid_share, self.sources.init is not None
        return self._splitter.hold_out(train, share, has_init=has_init)

    def check_data(self, split: DataSplit) -> None:
        """Settle the utterances of the run."""
        folder, corpus, is_held_out = self.folder, self.sources.mixture, self.sources.valid is None
        adapts = getattr(self._config, "adapt", None) is not None
        self._data = resume_check.check_data(
            folder, split, corpus=corpus, is_held_out=is_held_out, languages=adapts
        )
        self._method = split.method
        if folder.earlier and not split.train.exact:
            folder.problems.restore(chain(split.train.utterances, split.valid.utterances))

    def dataset(self, corpus: MeasuredCorpus, name: str, **options: Any) -> Dataset:
        """One of the two sets, with a cache of that name. The options are those of `Dataset`."""
        return Dataset(
            corpus.utterances,
            corpus.num_samples,
            sample_rate=self._config.model.sample_rate,
            leave_out=self.folder.problems.unreadable,
            cache=self.folder.cache(name) if getattr(self._config.data, "cache", True) else None,
            **options,
        )

    def batches(self, train: Dataset, window: Window) -> Batches:
        """The training batches, for a model that has `window` over these inputs."""
        config = self._config
        return Batches(
            train,
            seconds=config.data.batch_seconds,
            num_shapes=config.data.num_shapes,
            seed=config.seed,
            pack_for=window if config.layout.pack else None,
            shares=self.sources.mixture.shares(train.utterances),
        )

    def record(
        self,
        batches: Batches,
        valid: Dataset,
        summary: str,
        *,
        length_scale: float = 1.0,
        num_utterances: int | None = None,
    ) -> tuple[int, dict[str, str]]:
        """Write the run to its folder, with a one-line `summary`. Returns its steps and facts.

        Args:
            length_scale: Scales the number of steps, unless that is given.
            num_utterances: Those of the corpus, if the batches hold them joined.
        """
        folder, config, train, init = self.folder, self._config, batches.dataset, self.sources.init
        steps = config.length.total_steps(train.minutes, batches.per_epoch, length_scale)
        earlier = folder.earlier
        if earlier and "minutes" in earlier.settings:
            self._settings["minutes"] = earlier.settings["minutes"]
        if "minutes" in self._settings:
            steps = 0 if self.sources.minutes else config.length.steps or 0
        steps = max(steps, earlier.steps if earlier else 0)
        folder.start(
            RunFingerprint(folder.format_version, steps, self._init, self._settings, *self._data),
            recipe=config,
            held_out=valid.utterances if self.sources.valid is None else [],
        )
        folder.write_problems()
        validation = f"{_amount(valid)}, {self._method}" if valid.utterances else "None"
        amount = _amount(train, num_utterances)
        note(f"{summary}: {f'{steps:,} steps, ' * bool(steps)}on {amount}.")
        note(f"Validation data: {validation}.")
        return steps, {
            "Training": summary,
            **({"Started from": _public_name(init)} if init else {}),
            "Training data": amount,
            "Validation data": validation,
            "Steps": f"{steps:,}",
        }


def card_rows(
    network: Any, facts: Mapping[str, str], step: Step, *, shapes: Any = None
) -> dict[str, str]:
    """What a model card says of the network of a step, given the facts of its run.

    `shapes` are those of its weights, if it does not hold them all as they are loaded.
    """
    weights = sum(leaf.size for leaf in jax.tree.leaves(shapes or network))
    return {
        "Network": f"{type(network).__name__}, {weights:,} weights",
        "Sample rate": f"{network.config.sample_rate:,} Hz",
        **facts,
        "Steps": f"{step.number:,} of {facts['Steps']}",
        **({"Validation": describe_scores(step.validation)} if step.validation else {}),
    }


def _amount(dataset: Dataset, num_utterances: int | None = None) -> str:
    return (
        f"{num_utterances or len(dataset.utterances):,} utterances, {dataset.minutes:,.1f} minutes"
    )


def _public_name(model: _Path) -> str:
    """A hub id, or a folder's own name: a model card is shared, and a path is private."""
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (it leaves an unknown ~user as it is)
    hub_id, *revision = str(model).split("@")
    hub_id = SHORT_NAMES[hub_id].hub_id if hub_id in SHORT_NAMES else hub_id
    name = path.resolve().name if path.exists() else "@".join([hub_id, *revision])
    return name.encode(errors="replace").decode()
