"""The durations and the pitch of a voice's corpus. A run keeps them, so that it resumes exactly."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import safetensors.numpy

from sonant.audio.pitch import track_pitch
from sonant.errors import TrainingError
from sonant.files import write_atomically
from sonant.models.fastpitch.model import FRAMES_PER_STEP, scale_pitch
from sonant.runs.folder import RunFolder
from sonant.runs.prepared import RunSetup
from sonant.runs.recipe import VoiceRecipe
from sonant.runs.voice.corpus import VALID_SECONDS, VoiceCorpus
from sonant.store.voice import load_stored_voice
from sonant.tasks.batches import Batches
from sonant.tasks.dataset import Dataset
from sonant.tasks.durations import Clip, cepstra, find_durations, fit_gaussians, states_of
from sonant.tasks.student import Prosody
from sonant.tasks.voice import VoiceData, VoiceTask
from sonant.training.cluster import is_first_process, together

# The Gaussians are fitted to this many utterances, which are held in memory.
_MOST_FITTED = 1_500
# Attention that crosses less of its text in order tells nothing about the alignment.
_LEAST_MONOTONICITY = 0.5

_Alignment = tuple[list[Prosody], list[Prosody]]


def align_corpus(
    setup: RunSetup, config: VoiceRecipe, corpus: VoiceCorpus, datasets: Sequence[Dataset]
) -> _Alignment:
    """Those of the training and of the validation set, whose steps `datasets` gives."""
    texts, folder = [*itertools.chain(*corpus.texts)], setup.folder
    with together():
        if is_first_process():
            durations = [np.zeros(len(ids), np.int32) for ids in texts]
            pitch = [np.zeros(0, np.float32)] * len(texts)
            clips = _clips(setup, config, corpus, datasets)
            first = list(itertools.islice(clips, _MOST_FITTED))
            if not first:
                raise TrainingError("No audio could be read: see the warnings.")
            gaussians = fit_gaussians([clip for _, clip, _ in first], len(corpus.symbols))
            for number, clip, pitch[number] in itertools.chain(first, clips):
                durations[number] = find_durations(clip, gaussians).astype(np.int32)
            tensors = {"durations": np.concatenate(durations), "pitch": np.concatenate(pitch)}
            content = safetensors.numpy.save(tensors | {"digest": _digest(corpus)})
            write_atomically(folder.durations, content)
    alignment = load_alignment(folder, corpus)
    assert alignment is not None
    return alignment


def load_alignment(folder: RunFolder, corpus: VoiceCorpus) -> _Alignment | None:
    """What `align_corpus` gave, if it has been called in this run."""
    if not folder.durations.exists():
        return None
    try:
        tensors = safetensors.numpy.load_file(folder.durations)
    except safetensors.SafetensorError as error:
        raise TrainingError(f"{folder.durations} is damaged. Delete it, and resume.") from error
    if not np.array_equal(tensors.get("digest", ()), _digest(corpus)):
        raise folder.another_run("its texts had other phonemes, as from another eSpeak NG")
    sizes = [len(ids) for ids in itertools.chain(*corpus.texts)]
    durations = np.split(tensors["durations"], np.cumsum(sizes)[:-1])
    pitch = np.split(tensors["pitch"], np.cumsum([each.sum() for each in durations])[:-1])
    both, count = list(map(Prosody, durations, pitch)), len(corpus.texts[0])
    return both[:count], both[count:]


def _clips(
    setup: RunSetup, config: VoiceRecipe, corpus: VoiceCorpus, datasets: Sequence[Dataset]
) -> Iterator[tuple[int, Clip, np.ndarray]]:
    """Each readable utterance: its number among both sets, what aligning needs, and its pitch."""
    teacher, spectra = load_stored_voice(setup.folder.teacher).network, config.student_model.spectra
    of_teacher = corpus.datasets(setup, config.model.spectra, "teacher-")
    offsets, total = (0, len(corpus.texts[0])), sum(map(len, corpus.texts))
    roles, too_short = corpus.symbols.roles, []
    for texts, own, theirs, offset in zip(corpus.texts, datasets, of_teacher, offsets, strict=True):
        if not texts:
            continue
        data = VoiceData(Batches(theirs, seconds=VALID_SECONDS), texts, gap=0)
        forced = VoiceTask(data, None, config.loss).teacher_force(teacher, data)
        for done, (number, scores, attention) in enumerate(forced, offset):
            setup.progress("Aligning", done, total)
            if (steps := own.load(number, 0)) is None:
                continue
            frames = np.arange(FRAMES_PER_STEP * len(steps))
            # In a large corpus, an utterance's length without its silence is only now known.
            if len(frames) < (states := states_of(texts[number], roles)).fewest_frames:
                too_short.append(own.utterances[number])
                continue
            mels, magnitudes = np.split(steps, [spectra.step_size], axis=1)
            by_frame = attention.take(frames // config.model.frames_per_step, axis=0, mode="clip")
            is_aligned = scores["monotonicity"] >= _LEAST_MONOTONICITY
            features = cepstra(mels.reshape(len(frames), -1))
            pitch = scale_pitch(track_pitch(spectra.unscaled(magnitudes), spectra.sample_rate))
            yield (
                offset + number,
                Clip(states, features, by_frame if is_aligned else None),
                np.interp(frames, frames[::FRAMES_PER_STEP], pitch).astype(np.float32),
            )
    setup.folder.problems.left_out(too_short, total, "too short for their transcript")


def _digest(corpus: VoiceCorpus) -> np.ndarray:
    content = msgspec.json.encode((corpus.symbols.symbols, corpus.texts))
    return np.frombuffer(hashlib.sha256(content).digest(), np.uint8)
