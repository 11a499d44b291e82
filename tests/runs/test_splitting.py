"""Training and validation sets have no audio in common."""

import json
import random
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import soundfile

from sonant import Utterance, read_audio, read_corpus
from sonant.audio import read_utterance
from sonant.corpus.shared_audio import SharedAudio
from sonant.corpus.untranscribed import list_recordings
from sonant.errors import CorpusError, SonantWarning
from sonant.runs.data import MeasuredCorpus
from sonant.runs.problems import Problems
from sonant.runs.splitting import Splitter

RATE = 16_000
CORPUS = Path(__file__).parents[2] / "examples" / "demo-corpus" / "test.jsonl"
replace = msgspec.structs.replace


@pytest.fixture
def splitter(tmp_path):
    return Splitter(RATE, Problems(tmp_path / "problems.jsonl"))


def stated(utterances):
    """As a large corpus is measured: without decoding."""
    return MeasuredCorpus(
        utterances, np.int32([each.duration * RATE for each in utterances]), False
    )


def decoded(utterances, splitter):
    samples = [read_utterance(each, RATE) for each in utterances]
    for each, its in zip(utterances, samples, strict=True):
        splitter.fingerprints.add_samples(each, its, RATE)
    return MeasuredCorpus(utterances, np.int32(list(map(len, samples))), True)


def ids(part):
    return {each.id for each in part.utterances}


def copy_of(each, folder, how):
    path = folder / f"{each.id}.{how}"
    if how == "path":
        path = each.audio.parent / ".." / "audio" / each.audio.name
    elif how == "link":
        path.symlink_to(each.audio)
    elif how == "opus":
        shutil.copy(each.audio, path)
    elif how == "flac":  # A tenth faster.
        soundfile.write(path, read_audio(each.audio, RATE), round(1.1 * RATE))
    else:
        rate = {"mp3": 22_050, "wav": 8_000}[how]
        soundfile.write(path, np.pad(0.3 * read_audio(each.audio, rate), (500, 2_000)), rate)
    return replace(each, id=f"copy of {each.id}", audio=path)


@pytest.mark.parametrize(
    ("how", "is_decoded"),
    [(how, True) for how in ("path", "opus", "mp3", "wav", "flac")]
    + [(how, False) for how in ("path", "link", "opus")],
)
def test_copies_fall_on_one_side(splitter, tmp_path, how, is_decoded):
    clips = read_corpus(CORPUS)
    twice = clips + [copy_of(each, tmp_path, how) for each in clips]
    corpus = decoded(twice, splitter) if is_decoded else stated(twice)
    train, valid, method = splitter.hold_out(corpus, 0.2, has_init=False)
    held = {id.removeprefix("copy of ") for id in ids(valid)}
    assert ids(valid) == held | {f"copy of {id}" for id in held}
    assert (len(train.utterances), len(valid.utterances)) == (48, 12)
    assert method == "held out by utterance, since there are too few speakers"


def test_files_that_are_mostly_silence_are_not_taken_for_copies(tmp_path):
    clips = [Utterance(name, tmp_path / f"{name}.wav", "up", duration=10) for name in "ab"]
    for level, each in enumerate(clips):
        soundfile.write(each.audio, np.pad(np.full(800, level / 2), (4_000, 10 * RATE)), RATE)
    assert len(set(SharedAudio(clips, np.full(2, 10.0), None).groups())) == 2


@pytest.mark.slow
def test_recordings_of_one_word_by_one_speaker_are_not_copies(splitter, data):
    fours = [each for each in read_corpus(data / "fsdd" / "test.jsonl") if each.text == "four"]
    split = splitter.remove_overlap(decoded(fours[::2], splitter), decoded(fours[1::2], splitter))
    assert len(split.train.utterances) == 15


def speakers(count, each):
    return [
        Utterance(f"{s}-{n}", Path(f"/none/{s}-{n}.wav"), f"{s} {n}", f"s{s}", 2.0)
        for s in range(count)
        for n in range(each)
    ]


def test_whole_speakers_are_held_out_whatever_the_order(splitter):
    corpus = speakers(50, 8)
    train, valid, method = splitter.hold_out(stated(corpus), 0.04, has_init=False)
    assert method == "held out as whole speakers, 2 of 50"
    assert len(valid.utterances) == 16
    assert not {e.speaker for e in train.utterances} & {e.speaker for e in valid.utterances}
    random.Random(0).shuffle(corpus)
    assert ids(splitter.hold_out(stated(corpus), 0.04, has_init=False).valid) == ids(valid)


@pytest.mark.parametrize(
    ("corpus", "reason"),
    [
        (speakers(4, 100), "there are too few speakers"),
        ([replace(each, speaker=None) for each in speakers(50, 8)], "no speakers are named"),
        ([replace(each, speaker=each.id) for each in speakers(50, 8)], "no speakers are named"),
    ],
)
def test_without_enough_speakers_utterances_are_held_out(splitter, corpus, reason):
    _, valid, method = splitter.hold_out(stated(corpus), 0.04, has_init=False)
    assert (len(valid.utterances), method) == (16, f"held out by utterance, since {reason}")


def test_fine_tuning_holds_out_some_of_a_tiny_corpus(splitter):
    def count(share, has_init):
        split = splitter.hold_out(stated(speakers(1, 15)), share, has_init=has_init)
        return len(split.valid.utterances)

    assert [count(0.05, False), count(0.05, True), count(0, True)] == [0, 3, 0]


def segment(start, seconds, channel=None, file="talk"):
    name = f"{file} {start} {seconds} {channel}"
    return Utterance(name, Path(f"/none/{file}.wav"), name, None, seconds, start, channel)


def overlap(first, second):
    shared = min(e.offset + e.duration for e in (first, second)) - max(first.offset, second.offset)
    channels = None in (first.channel, second.channel) or first.channel == second.channel
    least = min(0.5, first.duration / 2, second.duration / 2)
    return first.audio == second.audio and channels and shared > least


@pytest.mark.parametrize("seed", range(5))
def test_overlaps_are_those_that_brute_force_finds(seed):
    rng = random.Random(seed)
    segments = [
        segment(rng.randrange(400) / 2, rng.choice([0.5, 1, 4, 9]), rng.choice([None, 0, 1]), file)
        for file in "ab" * 60
    ]
    shared = SharedAudio(segments, np.array([each.duration for each in segments]), None)
    found = shared.partners(np.arange(120) < 20)[20:] >= 0
    assert found.tolist() == [any(overlap(a, b) for b in segments[:20]) for a in segments[20:]]
    groups = shared.groups()
    pairs = [(m, n) for m in range(120) for n in range(m) if overlap(segments[m], segments[n])]
    assert all(groups[m] == groups[n] for m, n in pairs)
    assert len(set(groups)) >= max(120 - len(pairs), 2)


def test_of_windows_that_all_overlap_the_end_is_held_out(splitter):
    windows = [segment(5 * n, 10) for n in range(100)]
    with pytest.warns(SonantWarning, match="1 of 100 recordings that are partly in the held-out"):
        train, valid, method = splitter.hold_out(stated(windows), 0.04, has_init=False)
    assert (train.utterances, valid.utterances) == (windows[:95], windows[96:])
    assert method == "held out as the end of a recording"


def test_of_two_equal_recordings_the_choice_does_not_follow_their_paths(splitter):
    def held_out(names):
        windows = [segment(5 * n, 10, file=file) for file in "ab" for n in range(30)]
        moved = [replace(e, audio=e.audio.with_stem(names[e.audio.stem])) for e in windows]
        with pytest.warns(SonantWarning, match="partly in the held-out"):
            return frozenset(ids(splitter.hold_out(stated(moved), 0.1, has_init=False).valid))

    assert len({held_out({"a": f"a{n}", "b": f"b{n}"}) for n in range(12)}) == 1


def test_a_whole_file_under_another_path_has_the_audio_of_its_segments(splitter):
    first, second, *_ = read_corpus(CORPUS)
    train = [replace(first, offset=0.5, duration=1), second]
    with pytest.warns(SonantWarning, match="1 of 2 .* also in --valid"):
        split = splitter.remove_overlap(stated(train), stated([copy_of(first, CORPUS, "path")]))
    assert split.train.utterances == [second]


def test_what_valid_shares_is_left_out_of_training(splitter, tmp_path):
    clips = read_corpus(CORPUS)
    valid = [
        clips[0],
        copy_of(clips[1], tmp_path, "mp3"),
        replace(clips[2], id="part", offset=0.5, duration=1),
        clips[29],
    ]
    with pytest.warns(SonantWarning, match="3 of 20 .* also in --valid.*000, test-001, test-002"):
        split = splitter.remove_overlap(decoded(clips[:20], splitter), decoded(valid, splitter))
    assert (split.train.utterances, split.valid.utterances) == (clips[3:20], valid)
    with pytest.raises(CorpusError, match="All the training audio is in --valid"):
        splitter.remove_overlap(stated(clips), stated(clips))


@pytest.mark.parametrize(
    ("listings", "used"),
    [
        ({"train.jsonl": "a", "test.jsonl": "b"}, "a"),
        ({"Train.jsonl": "a", "validated.jsonl": "abc", "dev.jsonl": "b"}, "a"),
        ({"manifest.jsonl": "ac"}, "ac"),
        ({"test.jsonl": "b", "dev-clean.jsonl": "c"}, "a"),
        ({"data/train/list.jsonl": "a", "data/test/list.jsonl": "b"}, "a"),
        ({"all.jsonl": "abc", "test.jsonl": "b"}, "ac"),
        (
            {"runs/a/held_out.jsonl": "a", "runs/a/run.json": "", "runs/a/problems.jsonl": "b"},
            "abc",
        ),
        ({}, "abc"),
    ],
)
def test_pretraining_on_a_folder_leaves_its_test_audio(tmp_path, listings, used):
    for name in ("audio/a.wav", "audio/b.wav", "audio/c.wav", "test-clean/d.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, np.full(100, ord(name[-5]) / 200), RATE)
    for name, stems in listings.items():
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        rows = (json.dumps({"audio": str(tmp_path / "audio" / f"{stem}.wav")}) for stem in stems)
        (tmp_path / name).write_text("\n".join(rows))
    (tmp_path / "metadata.csv").write_text("title,year\nA talk,2020\n")
    (tmp_path / "episodes.jsonl").write_text('{"title": "A talk"}')
    (tmp_path / "a.json").write_text('{"audio": "audio/a.wav", "text": "", "words": []}')
    assert "".join(each.audio.stem for each in list_recordings(tmp_path)) == used
    assert [each.id for each in list_recordings(tmp_path / "test-clean")] == ["d.wav"]


def test_pretraining_leaves_a_test_folder_that_a_manifest_lists(tmp_path):
    (tmp_path / "metadata.csv").write_text("file_name\ntrain/a.wav\ntest/b.wav\n")
    assert [each.id for each in list_recordings(tmp_path)] == ["train/a.wav"]


def test_pretraining_does_not_guess_between_manifests(tmp_path):
    for name in ("monday", "tuesday"):
        (tmp_path / f"{name}.jsonl").write_text('{"audio": "a.wav"}')
    with pytest.raises(CorpusError, match=r"several manifests: monday\.jsonl, tuesday\.jsonl"):
        list_recordings(tmp_path)
