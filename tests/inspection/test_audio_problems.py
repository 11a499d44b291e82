"""What `check_corpus` finds in audio."""

import numpy as np
import pytest
import soundfile

import sonant
from sonant.audio.container import open_track
from sonant.audio.encoding import FORMATS, encode, to_flac, to_wav
from sonant.inspection.scanning import AudioMeter

RATE, TEXT = 16_000, "push the green button"
NOISE = np.random.default_rng(0).normal(size=2 * RATE).astype(np.float32)


def to_ogg_opus(samples, rate):
    return encode(samples, rate, FORMATS["opus"])


def found(corpus, **options):
    return [(p.id, p.kind, p.fault) for p in sonant.check_corpus(corpus, **options).problems]


def cut(content):
    return content[: len(content) // 2]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x: to_wav(x, RATE), None),
        (lambda x: to_wav(x / 300, RATE), None),
        (lambda x: to_wav(x + 0.05 * NOISE, RATE), None),
        (lambda x: to_wav(2 * x, RATE), None),
        (lambda x: b"", ("unreadable_audio", True)),
        (lambda x: b"not audio" * 99, ("unreadable_audio", True)),
        (lambda x: to_wav(x, RATE)[:44], ("unreadable_audio", True)),
        (lambda x: cut(to_wav(x, RATE)), ("truncated_audio", True)),
        (lambda x: cut(to_flac(x, RATE)), ("truncated_audio", True)),
        (lambda x: to_ogg_opus(x, RATE)[:-200], ("truncated_audio", True)),
        (lambda x: to_wav(0 * x, RATE), ("silent_audio", True)),
        (lambda x: to_wav(np.r_[0 * x, 0.5, 0 * x], RATE), ("silent_audio", True)),
        (lambda x: to_wav(0 * x + 0.3, RATE), ("silent_audio", True)),
        (lambda x: to_wav(3e-4 * NOISE[:8_000], RATE), ("silent_audio", True)),
        (lambda x: to_ogg_opus(0.05 * NOISE, RATE), ("silent_audio", True)),
        (lambda x: to_wav(x / np.quantile(abs(x), 0.99), RATE), ("clipped_audio", False)),
        (lambda x: to_wav(20 * x, RATE), ("clipped_audio", True)),
        (lambda x: to_wav((20 * x).clip(-1, 1) / 4, RATE), ("clipped_audio", True)),
        (lambda x: to_ogg_opus(30 * x, RATE), ("clipped_audio", True)),
    ],
)
def test_one_recording(speech, manifest, tmp_path, make, expected):
    (tmp_path / "a").write_bytes(make(speech))
    corpus = manifest([{"audio": "a", "text": TEXT}])
    assert found(corpus) == ([("a", *expected)] if expected else [])


@pytest.mark.parametrize("gains", [(1, -1), (0, 1), (32_768, 32_768)])
def test_speech_is_found_in_any_channel_and_at_any_scale(speech, manifest, tmp_path, gains):
    soundfile.write(tmp_path / "a.wav", np.outer(speech, gains), RATE, "FLOAT")
    result = sonant.check_corpus(manifest([{"audio": "a.wav", "text": TEXT}]))
    assert (result.problems, result.channels, result.sample_rates) == ((), {2: 1}, {RATE: 1})


def test_the_size_of_blocks_changes_nothing(speech):
    samples = np.stack([(9 * speech).clip(-0.7, 0.7), speech])
    stats = []
    for count in (1, 7):
        meter = AudioMeter(RATE, 2)
        for block in np.array_split(samples, count, axis=1):
            meter.push(block, RATE)
        stats.append(meter.stats())
    assert stats[0] == stats[1]
    assert stats[0].clipped == pytest.approx((abs(samples) >= 0.7).mean(), rel=0.01)


def test_of_the_same_samples_in_any_file_one_faultless_copy_is_kept(speech, manifest, tmp_path):
    (tmp_path / "a.wav").write_bytes(to_wav(speech, RATE))
    (tmp_path / "b.flac").write_bytes(to_flac(speech, RATE))
    (tmp_path / "c.flac").write_bytes(to_flac(np.r_[NOISE[:RATE] / 9, speech], RATE))
    rows = [
        {"id": "a", "audio": "a.wav", "text": ""},
        {"id": "b", "audio": "b.flac", "text": TEXT},
        {"id": "c", "audio": "c.flac", "text": TEXT, "offset": 1},
        {"id": "d", "audio": "c.flac", "text": TEXT},
    ]
    result = sonant.check_corpus(manifest(rows))
    assert [(p.id, p.message) for p in result.problems if p.kind == "duplicate_audio"] == [
        ("c", "It has the audio of b, and the same text."),
        ("a", "It has the audio of b, and another text."),
    ]
    assert result.clean == 2


def test_the_parts_of_a_recording_take_one_pass(speech, manifest, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(
        "sonant.audio.decoding.open_track",
        lambda path, track: opened.append(path) or open_track(path, track),
    )
    clips = [np.resize(speech, 2 * RATE) * (n != 7) * (1 - n / 50) for n in range(21)]
    (tmp_path / "a.flac").write_bytes(to_flac(np.concatenate(clips), RATE))
    times = {f"part{n}": (2 * n, 2) for n in reversed(range(21))}
    times |= {"over": (40.1, 2.1), "far": (40.2, 3), "late": (42, 1), "absurd": (1e300, 1)}
    times |= {"none": (3, 0)}
    rows = [
        {"id": id, "audio": "a.flac", "text": TEXT, "offset": offset, "duration": duration}
        for id, (offset, duration) in times.items()
    ]
    assert found(manifest([*rows, {"id": "all", "audio": "a.flac", "text": TEXT * 21}])) == [
        ("late", "unreadable_audio", True),
        ("absurd", "unreadable_audio", True),
        ("far", "truncated_audio", True),
        ("part7", "silent_audio", True),
        ("none", "silent_audio", True),
        ("all", "long_audio", False),
        ("over", "wrong_duration", False),
    ]
    assert len(opened) == 1


def test_overlap_with_the_validation_corpus(speech, manifest, tmp_path):
    sentence = "push the green button, and then pull the red lever down"
    (tmp_path / "a.wav").write_bytes(to_wav(speech, RATE))
    (tmp_path / "b.flac").write_bytes(to_flac(speech, RATE))
    long = np.concatenate([np.resize(speech, 2 * RATE) / n for n in range(2, 10)])
    (tmp_path / "long.wav").write_bytes(to_wav(long, RATE))

    def part(id, offset, text=TEXT):
        return {"id": id, "audio": "long.wav", "text": text, "offset": offset, "duration": 3}

    copy = {"id": "copy", "audio": "a.wav", "text": TEXT}
    rows = [copy, part("beside", 0.2), part("across", 4), part("said", 9, sentence.upper())]
    valid = [{"audio": "b.flac", "text": TEXT}, part("v", 3), part("w", 13, sentence)]
    (tmp_path / "dev").mkdir()
    valid[1]["audio"] = "dev/../long.wav"
    assert found(manifest(rows), valid=manifest(valid, "valid.jsonl")) == [
        ("copy", "valid_overlap", True),
        ("across", "valid_overlap", True),
        ("said", "valid_overlap", False),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["an4", "fsdd", "french", "russian", "voice"])
def test_real_speech_has_no_fault(data, name):
    assert [each for each in found(data / name / "test.jsonl") if each[2]] == []


def test_each_side_of_a_call_is_checked_alone(speech, manifest, tmp_path):
    sides = np.stack([speech, speech[::-1], 0 * speech], axis=1)
    soundfile.write(tmp_path / "a.wav", sides, RATE)

    def side(id, channel):
        return {"id": id, "audio": "a.wav", "text": TEXT, "channel": channel}

    corpus = manifest([side("a", 0), side("b", 1), side("mute", 2), side("absent", 3)])
    valid = manifest([side("v", 1) | {"offset": 0.2}], "valid.jsonl")
    assert found(corpus, valid=valid) == [
        ("absent", "unreadable_audio", True),
        ("mute", "silent_audio", True),
        ("b", "valid_overlap", True),
    ]


def test_a_change_of_rate_keeps_the_length(speech, manifest, tmp_path):
    soundfile.write(tmp_path / "a.ogg", speech, RATE)
    soundfile.write(tmp_path / "b.ogg", np.outer(speech.repeat(2), [1, 1]), 2 * RATE)
    (tmp_path / "c.ogg").write_bytes(b"".join((tmp_path / f"{n}.ogg").read_bytes() for n in "ab"))
    row = {"audio": "c.ogg", "text": TEXT, "duration": 2 * len(speech) / RATE}
    assert found(manifest([row])) == []


@pytest.mark.parametrize("encode", [to_flac, to_ogg_opus])
def test_damage_marks_only_the_segment_that_has_it(speech, manifest, tmp_path, encode):
    talk = np.concatenate([speech * (0.5 + n / 50) for n in range(20)])
    content = bytearray(encode(talk, RATE))
    middle = round(0.35 * len(content))
    content[middle : middle + 50] = bytes(50)
    (tmp_path / "talk").write_bytes(content)
    rows = [{"id": n, "audio": "talk", "offset": 10 * n, "duration": 10} for n in range(4)]
    corpus = manifest([row | {"text": 5 * f"{TEXT} "} for row in rows])
    assert found(corpus) == [("1", "truncated_audio", True)]
