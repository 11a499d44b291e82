import pickle
import random

import msgspec
import numpy as np
import pytest

from sonant.text import UnknownCharacterError, Vocabulary

CHECKPOINT = Vocabulary(("<pad>", "<s>", "</s>", "<unk>", "|", "E", "L", "H"), 0, "|", (1, 2, 3))


def test_from_texts_puts_the_blank_first_and_sorts():
    vocabulary = Vocabulary.from_texts(iter(["ba c", "é"]))
    assert [vocabulary.spell(id) for id in range(len(vocabulary))] == [
        "",
        " ",
        "a",
        "b",
        "c",
        "é",
    ]
    assert vocabulary.blank == 0
    assert vocabulary == Vocabulary.from_texts(["é", "c ab"])


def test_double_letters_survive():
    assert CHECKPOINT.encode("HELL HE") == [7, 5, 6, 6, 4, 7, 5]
    assert CHECKPOINT.decode(np.array([7, 5, 6, 6, 4, 7, 5])) == "HELL HE"


def test_blank_and_silent_tokens_have_no_text():
    assert [CHECKPOINT.spell(id) for id in range(6)] == ["", "", "", "", " ", "E"]
    assert CHECKPOINT.decode([4, 1, 7, 0, 5, 4, 3, 4, 5, 4, 2]) == "HE E"


def test_the_longest_token_wins():
    phonemes = Vocabulary(("t", "ʃ", "t͡ʃ", "a", "aː", "a.*", "_"), blank=6)
    assert phonemes.encode("t͡ʃaːtʃaa.*") == [2, 4, 0, 1, 3, 5]
    assert phonemes.decode([2, 4, 0, 1, 3]) == "t͡ʃaːtʃa"


def test_the_names_of_special_tokens_are_ordinary_text():
    text = f"a|b {Vocabulary.from_texts([]).tokens[0]} <unk>"
    vocabulary = Vocabulary.from_texts([text])
    assert len(vocabulary.encode(text)) == len(text)
    assert vocabulary.decode(vocabulary.encode(text)) == text


def test_random_texts_round_trip():
    rng = random.Random(0)
    for _ in range(200):
        text = " ".join("".join(rng.choices("aab|<>\\.्ç😀\u200c ", k=20)).split())
        vocabulary = Vocabulary.from_texts([text])
        assert vocabulary.decode(vocabulary.encode(text)) == text


def test_unknown_characters_are_all_named():
    with pytest.raises(ValueError, match=r"'7' \(U\+0037\), '\|'.*U\+200C") as caught:
        CHECKPOINT.encode("HE|7\u200c7")
    assert isinstance(caught.value, UnknownCharacterError)
    assert pickle.loads(pickle.dumps(caught.value)).characters == ("7", "|", "\u200c")


@pytest.mark.parametrize("id", [-1, 8])
def test_an_id_out_of_range_is_an_error(id):
    with pytest.raises(IndexError, match="8 tokens"):
        CHECKPOINT.decode([id])


def test_use_does_not_change_what_is_saved_or_compared():
    CHECKPOINT.encode("HE")
    saved = msgspec.json.encode(CHECKPOINT)
    assert set(msgspec.json.decode(saved)) == {"tokens", "blank", "delimiter", "silent"}
    loaded = msgspec.json.decode(saved, type=Vocabulary)
    assert (loaded, hash(loaded)) == (CHECKPOINT, hash(CHECKPOINT))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tokens": ()}, "blank id 0"),
        ({"tokens": ("_", "")}, "at least one character"),
        ({"tokens": ("_", "a", "a")}, "repeated"),
        ({"tokens": ("_", "a"), "blank": -1}, "blank id -1"),
        ({"tokens": ("_", "a"), "silent": (2,)}, "silent id 2"),
        ({"tokens": ("_", "a"), "delimiter": "|"}, "not among the tokens"),
        ({"tokens": ("_", "a"), "delimiter": "_"}, "cannot be blank"),
    ],
)
def test_an_inconsistent_vocabulary_is_refused(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Vocabulary(**fields)
    with pytest.raises(msgspec.ValidationError, match=cause):
        msgspec.json.decode(msgspec.json.encode(fields), type=Vocabulary)


@pytest.mark.parametrize(
    ("language", "letters"),
    [("de", [" Stra", "ße"]), ("uk", [" Ки", "їв"]), ("el", ["ώρα"]), ("ja", ["東京", "ター"])],
)
def test_a_language_keeps_the_tokens_of_its_script_and_those_with_no_letters(language, letters):
    words = (" Stra", "ße", " Ки", "їв", "ώρα", "東京", "ター", "aя")
    neutral = ["<blank>", "<|en|>", " ", "7", " ¿", "€", "\N{MODIFIER LETTER PRIME}"]
    vocabulary = Vocabulary((*neutral, *words), silent=(1,))
    kept = zip(vocabulary.tokens, vocabulary.script_mask(language), strict=True)
    assert [token for token, is_kept in kept if is_kept] == [*neutral, *letters]


def test_split_adds_no_space():
    vocabulary = Vocabulary(("_", " a", "a", "b"))
    assert (vocabulary.split("ab a"), vocabulary.encode("ab a")) == ([2, 3, 1], [1, 3, 1])
