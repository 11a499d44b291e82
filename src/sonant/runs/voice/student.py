"""The run of a voice: it trains a teacher, aligns the corpus by that, and readies the student."""

from functools import partial

import msgspec

from sonant.models.fastpitch.model import FastPitch
from sonant.records import Progress
from sonant.reports.voice_samples import VoiceSamples
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import PreparedRun, RunSetup, Sources, ValidationSamples
from sonant.runs.recipe import VoiceRecipe
from sonant.runs.run import complete_run
from sonant.runs.voice.alignment import align_corpus, load_alignment
from sonant.runs.voice.corpus import VALID_SECONDS, VoiceCorpus
from sonant.runs.voice.samples import speak_samples
from sonant.runs.voice.teacher import initial_network, prepare_teacher, summarize, voice_run
from sonant.store.voice import StoredVoice
from sonant.synthesis.trained import FastPitchSynthesizer
from sonant.tasks.batches import Batches
from sonant.tasks.student import StudentData, StudentTask
from sonant.tasks.voice import VoiceData
from sonant.training import Step


def prepare_student(
    setup: RunSetup, config: VoiceRecipe, corpus: VoiceCorpus, init: StoredVoice | None
) -> PreparedRun:
    assert config.student is not None
    setup.check_data(corpus.split)
    symbols, folder = corpus.symbols, setup.folder
    model = initial_network(
        partial(FastPitch, config.student_model, len(symbols)), config.seed, init
    )
    train_set, valid_set = datasets = corpus.datasets(setup, model.config.spectra)
    batches = setup.batches(train_set, model.window)
    steps, facts = setup.record(batches, valid_set, summarize("A voice", model, corpus))

    if (prosody := load_alignment(folder, corpus)) is None:
        _train_teacher(setup, config, corpus, max(1, round(config.student.teacher_share * steps)))
        prosody = align_corpus(setup, config, corpus, datasets)

    def aligned(batches: Batches, part: int, cut_share: float = 0) -> StudentData:
        data = VoiceData(batches, corpus.texts[part], model.text_gap)
        return StudentData(
            data, prosody[part], symbols.roles, cut_share=cut_share, seed=config.seed
        )

    valid = aligned(Batches(valid_set, seconds=VALID_SECONDS), 1) if valid_set.utterances else None
    task = StudentTask(aligned(batches, 0, config.student.cut_share), valid)
    synthesizer, of_teacher = FastPitchSynthesizer(model, symbols), _teachers_samples(folder)

    def update(step: Step, _: VoiceSamples | None) -> VoiceSamples:
        synthesizer.network = step.model
        samples = speak_samples(synthesizer, valid_set.utterances or train_set.utterances)
        return VoiceSamples(step.number, bool(valid), of_teacher.maps, samples, of_teacher.suspects)

    run = voice_run(config, model, task, corpus=corpus, steps=steps, facts=facts, init=init)
    return run._replace(samples=ValidationSamples(VoiceSamples, update))


def _train_teacher(setup: RunSetup, config: VoiceRecipe, corpus: VoiceCorpus, steps: int) -> None:
    """It is a whole run of its own, in a folder inside the student's."""
    length = msgspec.structs.replace(config.length, steps=steps)
    config = msgspec.structs.replace(config, student=None, length=length)

    def prepare(sources: Sources, folder: RunFolder, progress: Progress) -> PreparedRun:
        lexicon = corpus.symbols.lexicon
        own = RunSetup(
            folder, sources, config=config, init=None, progress=progress, lexicon=lexicon
        )
        return prepare_teacher(own, config, corpus, None)

    def progress(stage: str, done: int, total: int) -> None:
        setup.progress(stage.replace("Training", "Training the teacher", 1), done, total)

    sources = setup.sources._replace(init=None)
    complete_run(prepare, sources, out=setup.folder.teacher, progress=progress)


def _teachers_samples(folder: RunFolder) -> VoiceSamples:
    """Its attention is shown in the student's report too, unless that is deleted or damaged."""
    try:
        return msgspec.json.decode(
            RunFolder(folder.teacher).samples.read_bytes(), type=VoiceSamples
        )
    except (FileNotFoundError, msgspec.MsgspecError):
        return VoiceSamples(0, False, [], [], None)
