"""From a text as it was typed to its alignment, with stand-ins for both kinds of model."""

import json
import re
import time
import warnings

import numpy as np
import pysubs2
import pytest
import soundfile
from msgspec.structs import replace

import sonant
from sonant.audio.recording import AudioSelection
from sonant.decode.align.matching import match_words
from sonant.decode.options import DecodeOptions
from sonant.decode.words import CTC_WORD_EDGES, FrameTiming
from sonant.recognition.alignment import align_recording, as_text_to_align
from sonant.recognition.clip_export import ClipFolder, ClipOptions, select_clips
from sonant.recognition.transcriber import Decoded, Emitter, Frames, Transcriber
from sonant.records import Word, no_progress
from sonant.text import Normalizer, Vocabulary

A, B = "every measure pursued by the commons", "simply to withdraw a patient from that life"
LETTER_SECONDS = 0.06


class WritesWords(Transcriber):
    """It says each letter in 60 ms, from 1 s on. A bar is a pause of 3 s."""

    vocabulary = Vocabulary(("_", "|", *"abcdefghijklmnopqrstuvwxyz'"), delimiter="|")
    normalizer, languages = Normalizer(), ("en", "de", "fr", "ru", "ja")
    alone = ()  # What it writes for a part of the recording.

    def __init__(self, speech):
        self.words, now = [], 1.0
        for word in speech.split():
            length = 3.0 if word == "|" else LETTER_SECONDS * len(word)
            self.words += [Word(word, now, now + length, 0.99)] * (word != "|")
            now += length + LETTER_SECONDS * (word != "|")
        self.seconds = now + 1

    def passages(self, recordings, options, progress):
        for each in recordings:
            is_whole = each.stated_seconds() > self.seconds - 0.01
            yield each, iter([Decoded(self.seconds, tuple(self.words) if is_whole else self.alone)])

    def start_of(self, word):
        return pytest.approx(next(x.start for x in self.words if x.word == word), abs=0.1)


class ScoresFrames(WritesWords, Emitter):
    timing = FrameTiming(0.02, CTC_WORD_EDGES)

    def emissions(self, recordings, **_):
        path = np.zeros(round(self.seconds / 0.02), int)
        for word in self.words:
            tokens = self.vocabulary.encode(f"{word.word} x")[:-1]
            path[round(word.start / 0.02) + 3 * np.arange(len(tokens))] = tokens
        log_probs = np.where(np.eye(len(self.vocabulary), dtype=bool)[path], -0.01, -15.0)
        yield recordings[0], [Frames(log_probs, np.zeros((len(path), 2)), self.seconds)]


@pytest.fixture(params=[WritesWords, ScoresFrames])
def kind(request):
    return request.param


def align(model, text, language=None, folder=None, **cutting):
    samples, selection = np.zeros(round(model.seconds * 8_000), "f"), AudioSelection("mix", None)
    [recording] = selection.open(samples, array_rate=8_000, sample_rate=8_000)
    result = align_recording(
        model,
        recording,
        as_text_to_align(text),
        options=DecodeOptions(language=language),
        clips=folder and ClipFolder(folder, recording, ClipOptions(**cutting)),
        report=None,
        facts={},
        progress=no_progress,
    )
    assert [word.word for word in result.words] == result.text.split()
    times = [time for word in result.words for time in (word.start, word.end)]
    assert times == sorted(times)
    return result


def cues(result, format="srt", **layout):
    found = pysubs2.SSAFile.from_string(sonant.format_words(result, format, **layout))
    return [(each.start / 1000, each.text.replace(r"\N", " ")) for each in found]


def listed(result):
    return [(each.text, each.hypothesis) for each in result.differences]


@pytest.mark.parametrize(
    "labels",
    [("Speaker 1:", "Speaker 2:"), (">> ANN:", "- Dr. Lee (softly):"), ("[Ann]:", "bob: [sighs]")],
)
def test_labels_and_sound_cues_stay_with_their_lines(kind, labels):
    model, lines = kind(f"{A} | {B}"), [f"{labels[0]} {A}. (laughs)", f"{labels[1]} ♪ {B}."]
    result = align(model, "\n".join(lines))
    starts = model.start_of("every"), model.start_of("simply")
    assert (cues(result), result.differences) == (list(zip(starts, lines, strict=True)), ())
    assert [x.split()[4] for x in sonant.format_words(result, "ctm").splitlines()][:1] == ["every"]


def test_a_label_starts_a_cue_and_so_may_any_line(kind):
    model = kind("yes please no thanks")
    assert len(cues(plain := align(model, "Yes, please.\nNo thanks."))) == 1
    assert [text for _, text in cues(plain, keep_lines=True)] == ["Yes, please.", "No thanks."]
    assert len(cues(align(model, "ANN: Yes, please.\nBOB: No thanks."))) == 2


def test_what_looks_like_a_label_is_aligned_if_it_is_read(kind):
    text = "Chapter 1: Every measure [the President] pursued."
    result = align(kind("chapter one every measure the president pursued"), text)
    assert ({word.status for word in result.words}, result.differences) == ({"aligned"}, ())


@pytest.mark.parametrize("joint", ["—", "--", "...", ".", "/", ",", "…"])
def test_punctuation_between_two_words_hides_no_pause(kind, joint):
    model = kind(f"{A} | {B}")
    result = align(model, f"{A}{joint}{B}")
    assert cues(result) == [(model.start_of("every"), A + joint), (model.start_of("simply"), B)]
    assert [part.word for part in result.words[5].parts] == [f"commons{joint}", "simply"]


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("1455", "fourteen fifty five"),
        ("1,455", "one thousand four hundred and fifty five"),
        ("105", "a hundred and five"),
        ("$5.20", "five dollars twenty cents"),
        ("$5 million", "five million dollars"),
        ("50%", "fifty percent"),
        ("May 3", "may the third"),
        ("the 1980s", "the nineteen eighties"),
        ("007", "oh oh seven"),
        ("Mr. Lee & co", "mister lee and co"),
    ],
)
def test_a_number_is_checked_through_its_spoken_forms(kind, typed, read):
    assert align(kind(f"{A} {read} {B}"), f"{A} {typed} {B}", "en").differences == ()


@pytest.mark.parametrize(
    ("language", "typed", "written", "is_right"),
    [
        ("en", "fourteen fifty-five", "1455", True),
        ("en", "fourteen sixty-five", "1455", False),
        ("en", "1,456", "1455", False),
        ("en", "$5", "5 dollars", True),
        ("de", "1984", "neunzehnhundertvierundachtzig", True),
        ("de", "50%", "fünfzig Prozent", True),
        ("de", "1985", "neunzehnhundertvierundachtzig", False),
        ("de", "23", "zweiunddreißig", False),
        ("fr", "1er", "premier", True),
        ("ru", "2", "двух", True),
        ("ru", "3", "двух", False),
        (None, "97", "quatre-vingt-dix-sept", True),
    ],
)
def test_numbers_in_other_languages_and_in_the_models_digits(language, typed, written, is_right):
    before, after = "überall maßnahmen getroffen", "schließlich patienten entlassen"
    result = align(
        WritesWords(f"{before} {written} {after}"), f"{before} {typed} {after}", language
    )
    assert (not result.differences) == is_right


def test_small_faults_are_listed_with_the_gravest_first(kind):
    model = kind(f"{A} is not good in fourteen fifty five and {B} as it were")
    result = align(
        model, f"{A.replace('measure', 'kitchen')} is good in 1456 and {B} as if it were"
    )
    assert {*listed(result)[:2]} == {("", "not"), ("1456", "fourteen fifty five")}
    assert {*listed(result)[2:]} == {("kitchen", "measure"), ("if", "")}
    for each in result.differences:
        assert " ".join(word.word for word in result.words[each.first : each.stop]) == each.text


def test_a_misspelling_by_the_model_is_no_difference(kind):
    model = kind(f"{A} of the netherlends {B}")
    assert align(model, f"{A} of the Netherlands {B}").differences == ()


def test_a_number_does_not_swallow_a_deleted_line(kind):
    model = kind(f"{A} in fourteen fifty five has never been surpassed {B}")
    result = align(model, f"{A} in 1455,\n{B}")
    assert listed(result) == [("", "has never been surpassed")]
    assert [each.text for each in result.untranscribed] == ["has never been surpassed"]
    assert result.words[7].end == model.start_of("has")


def test_words_that_a_model_gets_wrong_stay_on_their_side_of_a_pause():
    model = WritesWords("every measure pursued by the cam ends | sim plea to withdraw a patient")
    result = align(model, f"{A}.\nSimply to withdraw a patient.")
    assert result.words[5].end <= model.words[6].end + 0.001
    assert result.words[6].start == model.start_of("sim")


def test_a_phrase_that_the_model_passes_over_is_tried_alone():
    model = WritesWords(f"{A} | {B}")
    model.alone = (Word("zero", 1.0, 1.5, 0.9),)
    result = align(model, f"{A}\nzero\n{B}")
    assert result.differences == () and result.words[6].start == pytest.approx(
        model.words[5].end + 1
    )


def test_a_word_that_ends_one_sentence_and_starts_the_next_stays_in_its_own():
    model = WritesWords(f"{A} demenait il | il {B}")
    assert align(model, f"{A} démenaient-ils. Il {B}").words[7].start == round(
        model.words[8].start, 3
    )


def test_a_script_without_spaces_is_matched_by_its_characters():
    model = WritesWords("今日は いい 天気ですね。 | 散歩に 行きましょう。")
    result = align(model, "今日は良い天気ですね。散歩に行きましょう。", "ja")
    assert [start for start, _ in cues(result)] == [1, model.start_of("散歩に")]


def test_a_repeated_chorus_and_a_missing_verse_are_told_apart(kind):
    model = kind(" | ".join([A, B, A, A, B]))
    result = align(model, "\n".join([A, B, A, "nobody ever sang this verse out loud", A, B]))
    assert listed(result) == [("nobody ever sang this verse out loud", "")]


def test_clips_are_whole_sentences_with_their_speakers(kind, tmp_path):
    model = kind(f"{A} | {B} | yes it is | {A} | not {B}")
    text = f"ANN: Every {A[6:]},\n{B}. Yes it is.\nBOB: Every {A[6:]}. [coughs]\nSimply {B[7:]}."

    def clips(name, **options):
        align(model, text, folder=tmp_path / name, **options)
        return [
            json.loads(x) for x in (tmp_path / name / "manifest.jsonl").read_text().splitlines()
        ]

    assert [(row["speaker"], row["text"]) for row in clips("all")] == [
        ("ANN", f"Every {A[6:]}, {B}."),
        ("ANN", "Yes it is."),
        ("BOB", f"Every {A[6:]}."),
    ]
    limited = clips("limited", speaker="x", min_seconds=1.5, max_seconds=4)
    assert [(row["speaker"], 1.5 <= row["duration"] <= 4) for row in limited] == [("x", True)] * 3
    assert soundfile.info(next(tmp_path.glob("all/clip-*-00001.flac"))).samplerate == 8_000
    with pytest.warns(sonant.SonantWarning, match="No sentence"):
        align(model, text, folder=tmp_path / "none", min_confidence=0.999)


SRT = f"""1
00:00:04,000 --> 00:00:08,000 X1:10
{{\\an8}}<i>{A[:13]}</i>
<font color="red">{A[14:]}</font>

2
00:00:10,000 --> 00:00:12,000
[door slams]

7
00:00:20,000 --> 00:00:24,000
- {B}

"""
VTT = f"""WEBVTT - A title

STYLE
::cue {{ color: lime }}

NOTE not spoken

first
00:04.000 --> 00:08.000 line:0 align:start
<v Ann><i>{A[:13]}</i> <00:00:06.000>{A[14:]}

00:10.000 --> 00:12.000
[door slams]

00:20.000 --> 00:24.000
{B}&nbsp;

"""
ASS = f"""[Script Info]
; A comment
ScriptType: v4.00+

[V4+ Styles]
Style: Loud,Arial,20,&HFFFFFF,&H0000FF,&H000000,&H000000,0,0,0,0,100,100,0,0,1,2,2,2,10,10,10,1

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:20.00,0:00:24.00,Loud,Bob,0,0,0,,{B}
Dialogue: 0,0:00:04.00,0:00:08.00,Loud,Ann,0,0,0,,{{\\i1}}{A[:13]}{{\\i0}}\\N{A[14:]}
Dialogue: 1,0:00:04.00,0:00:08.00,Loud,Ann,0,0,0,,{{\\blur2}}{A[:13]}\\N{A[14:]}
Comment: 0,0:00:09.00,0:00:10.00,Loud,,0,0,0,,not spoken
Dialogue: 0,0:00:10.00,0:00:12.00,Loud,,0,0,0,,[door slams]
"""
LRC = f"[ti:A title]\n[00:04.00]{A}\n[00:08.00]\n[00:10.00][door slams]\n[00:20.00]{B}\n"


@pytest.mark.parametrize(
    ("format", "content"), {"srt": SRT, "vtt": VTT, "ass": ASS, "lrc": LRC}.items(), ids=range(4)
)
def test_subtitles_get_new_times_and_nothing_else(kind, format, content, tmp_path):
    model, path = kind(f"{A} | {B}"), tmp_path / "misnamed.txt"
    path.write_bytes(b"\xef\xbb\xbf" + content.replace("\n", "\r\n").encode())
    result = align(model, path)
    retimed, times = sonant.format_words(result, format), r"(\d+:)+\d\d[.,]\d+"
    assert result.differences == () and re.sub(times, "", retimed) == re.sub(times, "", content)
    for other in {"srt", "vtt", "ass"} - {"vtt" * (format == "vtt")}:  # pysubs2 misreads it.
        found = pysubs2.SSAFile.from_string(sonant.format_words(result, other))
        shown = {" ".join(x.plaintext.split()): x for x in sorted(found) if not x.is_comment}
        first, sound, last = shown[A], shown["[door slams]"], list(shown.values())[-1]
        assert [first.start / 1000, last.start / 1000] == [
            *map(model.start_of, ("every", "simply"))
        ]
        assert first.end <= sound.start < sound.end <= last.start
        assert format == "lrc" or any(r"{\i1}every measure" in each.text for each in found)
    (tmp_path / "saved.json").write_text(sonant.format_words(result, "json"))
    assert sonant.read_results(tmp_path / "saved.json") == [result]


def test_a_cue_that_is_not_spoken_moves_with_its_neighbours(kind):
    model = kind(f"{A} | {B}")
    result = align(model, SRT.replace("[door slams]", "nobody says this line"))
    with pytest.warns(sonant.SonantWarning, match="cues at lines 7"):
        starts = [start for start, _ in cues(result)]
    assert model.words[5].end - 0.1 < starts[1] < starts[2] == model.start_of("simply")
    with pytest.raises(sonant.SonantError, match="--line-width cannot be honoured"):
        cues(result, line_width=30)


@pytest.mark.parametrize(
    ("content", "old", "new", "line"),
    [
        (SRT, "00:00:10,000 --> ", "00:00:1O,000 --> ", 7),
        (SRT, "00:00:10,000 --> ", "00:00:10,000 ", 7),
        (SRT, "00:00:10,000 --> 00:00:12,000\n", "", 7),
        (SRT, "00:00:12,000", "00:00:09,000", 7),
        (SRT, "00:00:12,000", "00:00:72,000", 7),
        (SRT, f"0,000 --> 00:00:24,000\n- {B}", "", 11),
        (VTT, "00:10.000 --> 00:12.000\n", "", 12),
        (ASS, "0:00:20.00", "soon", 10),
        (ASS, "Arial,20", "Arial,big", 6),
        (ASS, "Layer, Start, End, Style", "Layer, Style, Start, End", 9),
        (LRC, "[00:20.00]", "[00:20.00", 5),
        (LRC, "[00:20.00]", "", 5),
    ],
    ids=range(12),
)
def test_broken_subtitles_get_a_message_with_their_line(content, old, new, line):
    with pytest.raises(sonant.SonantError, match=f"line {line}: "):
        as_text_to_align(content.replace(old, new))


def test_text_stays_text_in_every_format_that_subtitles_are_turned_into():
    result = align(
        WritesWords(A), f"WEBVTT\n\n00:01.000 --> 00:02.000\n{A} &lt;b&gt; &#123;\\b1}} \\N"
    )
    for format in ("srt", "ass"):
        with warnings.catch_warnings(action="ignore"):
            [cue] = pysubs2.SSAFile.from_string(sonant.format_words(result, format))
        assert cue.text == cue.plaintext and "b>" in cue.text and "b1" in cue.text


@pytest.mark.parametrize(("typed", "read"), [("can", "can't"), ("do", "don't"), ("now", "not")])
def test_a_lost_negation_is_listed(kind, typed, read):
    assert listed(align(kind(f"{A} {read} {B}"), f"{A} {typed} {B}")) == [(typed, read)]


@pytest.mark.parametrize(
    ("language", "typed", "written", "is_right"),
    [
        ("en", "$6,000", "six thousand pounds", False),
        ("en", "$6,000", "£6,000", False),
        ("en", "$5 million", "five million euros", False),
        ("en", "5 million", "five billion", False),
        ("en", "2.5", "25", False),
        ("en", "5%", "five dollars", False),
        ("en", "-5", "five", False),
        ("en", "-5", "5", False),
        ("de", "1,5", "15", False),
        ("de", "1,5", "eins komma fünf", True),
        ("de", "-5", "minus fünf", True),
        ("en", "-5", "negative five", True),
        ("en", "5 %", "five per cent", True),
        ("en", "$1.50", "a dollar fifty", True),
        ("en", "$1500", "fifteen hundred dollars", True),
        ("en", "3.30", "three thirty", True),
    ],
)
def test_units_scales_points_and_signs_count(language, typed, written, is_right):
    result = align(WritesWords(f"{A} {written} {B}"), f"{A} {typed} {B}", language)
    assert (not result.differences) == is_right


def test_a_text_of_one_repeated_word_is_matched_quickly():
    started = time.process_time()
    match_words(["la"] * 1000, ["la", "na"] * 500, languages=["en"])
    assert time.process_time() - started < 3


T1, T2 = "00:00:04,000 --> 00:00:08,000", "00:00:20,000 --> 00:00:24,000"


@pytest.mark.parametrize("sign", ["#", "🎵", "•"])
def test_a_lone_sign_takes_no_time(kind, sign):
    model = kind(f"| {A} | {B}")
    result = align(model, f"{T1}\n{sign} {A} {sign}\n\n{T2}\n{sign} {B}\n")
    assert {word.status for word in result.words if word.word == sign} == {"annotation"}
    assert [start for start, _ in cues(result)] == [*map(model.start_of, ("every", "simply"))]


@pytest.mark.parametrize(
    ("text", "speaker"),
    [
        *((f"ANN: {A}.\n{x} {B}.", "BOB") for x in ("BOB (V.O.):", "[laughs] BOB:", "**BOB:**")),
        *((f"ANN: {A}.\n{x} {B}.", "BOB") for x in ("BOB (00:04):", "[00:04] BOB:")),
        *((f"ANN: {A}.\n{x} {B}.", None) for x in ("[BOB]", ">>", "- [door slams]\n-")),
        (f"ANN: {A}.\n[laughs] {B}.", "ANN"),
        (f"WEBVTT\n\n{T1}\n<v ANN>{A}.\n\n{T2}\n<v.loud Bob Lee>{B}.", "Bob Lee"),
        (f"WEBVTT\n\n{T1}\n<v ANN>{A}.\n\n{T2}\n{B}.", None),
        (ASS.replace("Ann", "ANN").replace(B, f"{B}."), "Bob"),
    ],
    ids=range(12),
)
def test_a_clip_has_its_own_speaker_or_none(text, speaker):
    result = align(WritesWords(f"{A} | {B}"), text)
    first, second = select_clips(result)
    assert (first.speaker, second.speaker, result.differences) == ("ANN", speaker, ())
    assert " ".join(word.word for word in second.words) == f"{B}."


def test_a_label_with_no_space_ends_a_turn_and_is_in_no_clip():
    result = align(WritesWords(f"{A} | yes it is | {B}"), f"ANN: {A}.\nBOB:Yes it is. S{B[1:]}.")
    assert [clip.speaker for clip in select_clips(result)] == ["ANN", None]


def test_recordings_with_no_name_share_a_folder_of_clips(tmp_path):
    for text in (A, B):
        align(WritesWords(text), text, folder=tmp_path)
    assert len([*tmp_path.glob("*.flac")]) == 2


@pytest.mark.parametrize(
    "content",
    [
        f"WEBVTT\n\n{T1}\n \none\n \n\n{T2}\ntwo\n",
        f"1\n{T1}\none\n\n2\n{T2}\ntwo\n".replace("\n", "\r\r\n"),
        f"1\n{T1}\none\n\n2\n{T2}\ntwo\n".replace("\n", "\n\n"),
        f"{T1}\n\none\n{T2}\n\ntwo\n\n\x1a",
    ],
    ids=range(4),
)
def test_subtitles_are_read_however_they_are_spaced(content, tmp_path):
    (tmp_path / "a.srt").write_bytes(content.encode())
    assert as_text_to_align(tmp_path / "a.srt").text == "one\n\ntwo"


@pytest.mark.parametrize(
    ("content", "line"),
    [(f"1\n{T1}\none\n2\ntwo", 5), (f"{T1}\none\n\ntwo", 4), (f"one\n\n{T2}\ntwo", 1)],
    ids=range(3),
)
def test_text_that_is_in_no_cue_is_refused(content, line):
    with pytest.raises(sonant.SonantError, match=f"line {line}: "):
        as_text_to_align(content)


@pytest.mark.parametrize(
    "tags", [("<em>", "</em>"), ("{i}", "{/i}"), ("< i >", "</ i>"), (r"{\an8\i1}", r"{\i0}")]
)
def test_the_markup_of_srt_is_not_text(tags):
    result = align(WritesWords(A), f"{T1}\n{'every'.join(tags)}&nbsp;measure<br>{A[14:]}")
    assert f"\n<i>every</i> measure\n{A[14:]}\n" in sonant.format_words(result, "vtt")


def test_webvtt_with_no_header_gets_one(tmp_path):
    (tmp_path / "a.vtt").write_text(f"first\n00:04.000 --> 00:08.000\n{A} &amp;\n")
    retimed = sonant.format_words(align(WritesWords(A), tmp_path / "a.vtt"), "vtt")
    assert retimed.startswith("WEBVTT\n\nfirst\n") and retimed.endswith(" &amp;\n\n")


def test_sound_cues_stay_apart_and_inside_the_audio():
    texts = "[music]", "[door]", A, "[music]"
    model = WritesWords(A)
    result = align(
        model, "".join(f"00:00:{n}0,000 --> 00:00:{n}8,000\n{x}\n\n" for n, x in enumerate(texts))
    )
    found = pysubs2.SSAFile.from_string(sonant.format_words(result, "srt"))
    times = [ms for each in found for ms in (each.start, each.end)]
    assert times == sorted(set(times)) and times[-1] <= 1000 * model.seconds


def test_cues_outside_the_part_that_was_read_keep_their_times():
    text = f"00:00:00,100 --> 00:00:00,400\n[music]\n\n{T1}\n{A}\n\n{T2}\nnot in this part\n"
    result = replace(align(WritesWords(A), text), offset=0.5)
    assert [start for start, _ in cues(result)] == [0.1, 1.0, 20.0]
    with pytest.raises(sonant.SonantError, match="--keep-lines cannot be honoured"):
        cues(result, keep_lines=True)
    with pytest.raises(sonant.SonantError, match="--max-lines cannot be honoured"):
        sonant.format_words(result, "ctm", max_lines=1)


@pytest.mark.filterwarnings("ignore:Not spoken")
def test_a_translation_stays_with_its_line(kind):
    text = f"[00:04.00]{A}\n[00:04.00]每一项措施\n[00:20.00]只是为了\n[00:20.00]{B}\n"
    retimed = sonant.format_words(align(kind(f"{A} | {B}"), text), "lrc")
    first, second, third, fourth = re.findall(r"\[.*?\]", retimed)
    assert first == second != third == fourth


@pytest.mark.parametrize(("old", "new"), [("measure", ""), ("measure", "a b"), ("commons", "x")])
def test_an_edited_alignment_is_converted(old, new, tmp_path):
    text = f"ANN: {A}—{B}"
    saved = json.loads(sonant.format_words(align(WritesWords(f"{A} | {B}"), text), "json"))
    for word in saved["words"]:
        word["word"] = word["word"].replace(old, new)
    (tmp_path / "a.json").write_text(json.dumps(saved | {"text": text.replace(old, new)}))
    shown = "".join(text for _, text in cues(*sonant.read_results(tmp_path / "a.json")))
    assert shown.replace(" ", "") == text.replace(old, new).replace(" ", "")
