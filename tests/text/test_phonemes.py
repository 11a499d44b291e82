"""The front end that takes its phonemes from eSpeak NG."""

import subprocess
import unicodedata

import pytest

from sonant.errors import MissingProgramError, ModelError
from sonant.text.abbreviations import expand_units
from sonant.text.dates import expand_dates
from sonant.text.espeak import phonemize
from sonant.text.phonemes import Phonemes, to_phonemes

pytestmark = pytest.mark.usefixtures("espeak")


def said(text, language="en-us"):
    return to_phonemes([text], language, english_numbers=True)[0]


@pytest.mark.parametrize(
    ("language", "clauses"),
    [
        ("en-us", ["The FBI came", "", "one. Two, three", "☺"]),
        ("de", ["21 Bäume", "Größe"]),
        ("ru", ["Привет 5"]),
    ],
)
def test_each_clause_gets_what_the_program_gives_for_it_alone(espeak, language, clauses):
    def alone(clause):
        command = [espeak, "-q", "--ipa", "-v", language, f"{clause} "]
        output = subprocess.run(command, capture_output=True, check=True).stdout.decode()
        return unicodedata.normalize("NFD", " ".join(output.split()))

    assert phonemize(clauses, language) == list(map(alone, clauses))


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("--version", "version"),
        ("-w out", "w out"),
        ("[[hello]] there", "hello there"),
        ("[\u200b[hello]] there", "hello there"),
        ("a [[s'@s'@sss'@]] b", "a s'@s'@sss'@ b"),
        ("stop\x01 20A here", "stop 20A here"),
        ("stop\x00 here\ud800", "stop here"),
        ("<speak>hello", "speak hello"),
        ("**very** _good_", "very good"),
        ("\ufeffhy\u00adphen\r\nated", "hyphen ated"),
        ("IT IS FOR US", "it is for us"),
        ("SET IT TO 5 MB", "set it to five megabytes"),
        ("US, UK, EU, UN", "U.S., U.K., E.U., U.N."),
        ("He won *3* 4 times", "He won 3 4 times"),
        ("# Title\nText", "Title.\n\nText"),
        ("x < 5", "x less than five"),
    ],
)
def test_text_is_only_ever_text(text, plain):
    assert said(text) == said(plain) != []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("$4.50", "four dollars fifty cents"),
        ("In 1984", "In nineteen eighty-four"),
        ("Jan. 3, 2021", "January third, twenty twenty-one"),
        ("5 km with Dr. Lee", "five kilometres with doctor Lee"),
    ],
)
def test_english_numbers_are_said_as_people_say_them(text, words):
    assert said(text) == said(words)


def test_other_languages_have_their_own_numbers_and_ordinals():
    assert "tsvˈantsɪ" in said("21", "de")[0]
    assert len(said("Am 3. Mai, z.B. hier. Gut?", "de")) == 2
    assert "(" not in said("le week-end", "fr")[0]


def test_marks_follow_their_clauses():
    marks = [
        "".join(x for x in each if x in ",;:.!?")
        for each in said('Oh, no; "so?" he (I) said! Why? So')
    ]
    assert marks == [",;,,,!", "?", "."]
    assert said("?! ...") == said("") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-15", "March 15th, 2024"),
        ("2020-01-05T10:00", "January 5th, 2020, 10:00"),
        ("12/25/2020 or 25.12.2020", "December 25th, 2020 or December 25th, 2020"),
        ("3/4/2020 or 01.02.2020", "3 4, 2020 or 1 2, 2020"),
        ("25 Dec 23", "the 25th of December 23"),
        ("From 5–9 May we", "From the 5th to 9th of May we"),
        ("March 3-5, 2020", "March 3rd to 5th, 2020"),
        ("5\u00a0March 2020; March\r\n5, 2020", "the 5th of March 2020; March 5th, 2020"),
        ("on June 2 we left", "on June 2nd we left"),
        ("in June 2 million, March 15 people, March 5% more, May 5 km", None),
        ("a 5 March meeting; Step 2 May be skipped; the 10/20/30 rule", None),
        ("I saw Jan. 5 people came. May\n\n5.", None),
        ("on 1 Sept. 1939", "on the 1st of September 1939"),
        ("the 22nd May", "the 22nd of May"),
        ("Oct. 13 and March 03", "October 13th and March 3rd"),
        ("It was May. 5 came.", None),
        ("March 2020, May 3.5, $5 March, 1/2, 2024-13-01, Jan 45", None),
    ],
)
def test_dates(text, expected):
    assert expand_dates(text) == (expected or text)


def test_units():
    assert expand_units("1 ft, 21ft, 0.1 km/h, 5 Hz, 5 min") == (
        "1 foot, 21 feet, 0.1 kilometres per hour, 5 hertz, 5 minutes"
    )
    assert expand_units("a 10 km run at -5 ℃, 5-10 kg") == (
        "a 10 kilometre run at -5 degrees Celsius, 5 to 10 kilograms"
    )
    assert expand_units(text := "km, 5 m, 5 mg/kg, 5 miles, $15 min.") == text


def test_a_long_sentence_is_cut_and_loses_no_word():
    text = " ".join(["green elephants", "über été"] * 150)
    symbols = Phonemes.from_texts([text + ", so."], "en-us", True)
    chunks = symbols.encode_sentences(text, 60).sentences
    assert max(len(each.ids) for each in chunks) <= 60
    assert [each.ends_sentence for each in chunks] == [False] * (len(chunks) - 1) + [True]
    assert " ".join(each.text for each in chunks).count("ˈɛlɪfənts") == 150


def test_a_phoneme_that_the_voice_lacks_is_named_and_the_rest_have_roles():
    symbols = Phonemes.from_texts(["Lock, see!"], "en-us", True)
    encoded = symbols.encode_sentences("Loch?", 50)
    assert (encoded.unknown, encoded.sentences[0].text) == (["x"], "lˈɑː.")
    roles = [symbols.roles[id] for id in encoded.sentences[0].ids]
    assert "".join(role.name[0] for role in roles) == "PSMSMPP"


@pytest.mark.parametrize("language", ["xx", "mb-en1", "../en", "-w", "en+f3", ""])
def test_only_a_language_is_passed_to_the_program(language):
    with pytest.raises(ModelError, match="no language"):
        phonemize(["a"], language)


def test_a_program_that_fails_is_reported(tmp_path, monkeypatch):
    (program := tmp_path / "espeak-ng").write_text("#!/bin/sh\necho no data >&2; exit 3\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MissingProgramError, match="could not read this text: no data"):
        phonemize(["a"], "en")
