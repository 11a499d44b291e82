import json
import random
import unicodedata

import pytest

from sonant.text.symbols import RESERVED, Symbols

PANGRAM = "The quick brown fox, it's said, jumps. Over the lazy dog?"
LETTERS = Symbols.from_texts([PANGRAM], None, True)
ENTRIES = {
    "a": "AH0",
    "a.": "EY1",
    "cat": "K AE1 T",
    "cafe": "K AE0 F EY1",
    "dog": "D AO1 G",
    "fox": "F AA1 K S",
    "x-ray": "EH1 K S R EY2",
    "is": "IH0 Z",
    "beige": "B EY1 ZH",
}
LEXICON = {word: tuple(phonemes.split()) for word, phonemes in ENTRIES.items()}
PHONEMES = Symbols.from_texts([PANGRAM, "a cat dog fox x-ray is " * 9], LEXICON, True)


def written(symbols, text):
    return "".join(symbols.names(symbols.encode(text)[1:-1]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Hello,\tWORLD \n", "hello, world."),
        ("“Don’t” (he said); 'no' — never!", "don't he said, no, never."),
        ("well-known -- yes - no: so", "well known, yes, no, so."),
        ("... wait… what?! Oh...", "wait, what? oh."),
        ("and so,", "and so,"),
        ("Mr. & Mrs. J. Lee, etc.", "mister and missus j lee, et cetera."),
        ("1 000 000 or 2\u202f500", "one million or two thousand five hundred."),
        ("Waitttttt", "waittt."),
        ("St. Paul, No. 2 Main St.", "saint paul, number two main street."),
        ("Ms. Lee took 21 ms.", "miz lee took twenty one ms."),
        ("Café Straße ﬁne hy\u00adphen", "cafe strasse fine hyphen."),
        ("a", "a."),
    ],
)
def test_training_and_speaking_normalise_alike(text, expected):
    assert written(LETTERS, text) == expected
    assert " ".join(each.text for each in LETTERS.encode_sentences(text, 99).sentences) == expected


@pytest.mark.parametrize("text", ["", " \n", "?!...", "😀", "'", "яя-я'я."])
def test_nothing_to_speak(text):
    assert LETTERS.encode(text) == ()
    assert LETTERS.encode_sentences(text, 99).sentences == []


def test_dropped_characters_are_listed_once_in_order():
    encoded = LETTERS.encode_sentences("Hi ❤️, я + “you” ❤️ @ 👨‍🎨", 99)
    assert [each.text for each in encoded.sentences] == ["hi, you."]
    assert encoded.unknown == ["❤", "я", "+", "@", "👨", "🎨"]


def test_numbers_are_spelled_only_on_request():
    symbols = Symbols.from_texts(["mr 1"], None, False)
    assert written(symbols, "Mr. 1") == "mr 1."
    assert symbols.encode_sentences("2 &", 99).unknown == ["2", "&"]


@pytest.mark.parametrize("text", ["नमस्ते दुनिया", "می\u200cخواهم", "ёж й été", "col·legi", "สวัสดี"])
def test_marks_and_joiners_are_kept(text):
    symbols = Symbols.from_texts([unicodedata.normalize("NFD", text)], None, False)
    assert written(symbols, text) == text + "."


def test_unseen_marks_fall_back_quietly():
    encoded = Symbols.from_texts(["ab ba"], None, False).encode_sentences("a, b'a?", 99)
    assert ([each.text for each in encoded.sentences], encoded.unknown) == (["a. ba."], [])


@pytest.mark.parametrize(
    ("text", "expected", "unlisted"),
    [
        ("X-ray", "EH1 K S R EY2", []),
        ("cat-dog", "K AE1 T   D AO1 G", []),
        ("cat's dog's", "K AE1 T S   D AO1 G Z", []),
        ("fox's", "F AA1 K S IH0 Z", []),
        ("a A. Cat", "AH0   EY2   K AE1 T", []),
        ("café", "K AE1 F EY2", []),
        ("beige", "b e i g e", ["beige"]),
        ("zo-cat zo", "z o   K AE1 T   z o", ["zo"]),
    ],
)
def test_words_become_phonemes_or_else_letters(text, expected, unlisted):
    encoded = PHONEMES.encode_sentences(text, 99)
    assert " ".join(PHONEMES.names(encoded.sentences[0].ids)) == f"<start> {expected} . <end>"
    assert encoded.oov_words == unlisted


def test_only_training_gives_some_listed_words_as_letters():
    text = "cat " * 600
    assert 70 < written(PHONEMES, text).count("cat") < 130
    assert PHONEMES.encode(text) == PHONEMES.encode(text.upper().strip() + ".\n")
    assert "c" not in PHONEMES.names(PHONEMES.encode_sentences(text, 9999).sentences[0].ids)


def test_a_phoneme_is_not_the_letter_that_it_looks_like():
    symbols = Symbols.from_texts(["at " * 20], {"at": ("a", "t͡ʃ")}, False)
    assert symbols.symbols == (*RESERVED, " ", ".", "/a/", "/t͡ʃ/", "a", "t")


def test_a_long_sentence_is_cut_and_says_so():
    sentences = LETTERS.encode_sentences("one two three four five six? Yes.", 20).sentences
    assert [(each.text, each.ends_sentence) for each in sentences] == [
        ("one two three,", False),
        ("four five six?", True),
        ("yes.", True),
    ]


@pytest.mark.parametrize("symbols", [LETTERS, PHONEMES, Symbols((*RESERVED, "a"), None, False)])
def test_any_text_gives_sequences_that_fit(symbols):
    generator = random.Random(0)
    parts = [*"aaé  \n.,?-'\"1$😀я\u0301\u200d\ud800\0", "x-ray", "cat's", "Mr."]
    for _ in range(300):
        text, limit = "".join(generator.choices(parts, k=20)), generator.randint(4, 30)
        assert 0 not in symbols.encode(text)
        for sentence in symbols.encode_sentences(text, limit).sentences:
            start, *inner, end = sentence.ids
            assert (start, end) == (1, 2) and min(inner) > 2 and len(sentence.ids) <= limit


def test_symbols_survive_json():
    stored = json.loads(json.dumps(PHONEMES.symbols))
    assert Symbols(stored, LEXICON, True) == PHONEMES
    assert len(PHONEMES) == len(stored)


@pytest.mark.parametrize(
    "fields",
    [
        (("a",), None, True),
        ((*RESERVED, "a", "a"), None, True),
        ((*RESERVED, "ab"), None, True),
        ((*RESERVED, 3), None, True),
        ((*RESERVED, "/AH0/"), None, True),
        (None, None, True),
        (RESERVED, "words.dict", True),
        (RESERVED, None, "yes"),
    ],
)
def test_bad_fields_are_refused(fields):
    with pytest.raises(ValueError, match="must"):
        Symbols(*fields)
