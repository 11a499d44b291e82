from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import regex
import tokenizers

from sonant.decode.greedy import TimedTokens
from sonant.decode.prompts import encode_prompt
from sonant.decode.words import CTC_WORD_EDGES, FrameTiming, Timeline, spans_of, timed_words
from sonant.errors import SonantWarning, UsageError
from sonant.models.whisper.tokenizer import read_vocabulary
from sonant.records import join_words
from sonant.text.byte_level import from_byte_level, to_byte_level

VOCABULARY = read_vocabulary(Path(__file__).parents[1] / "store" / "whisper", size=294)


def words_of(ids):
    starts = np.arange(len(ids))
    spans = spans_of(TimedTokens(np.array(ids), starts, starts + 1, 0.0 * starts), VOCABULARY)
    timing = FrameTiming(0.02, CTC_WORD_EDGES)
    return timed_words(spans, Timeline(timing, len(ids) / 50, np.zeros((len(ids), 2))))


def test_bytes_are_spelled_as_the_library_spells_them():
    text = "".join(map(chr, range(0x250))) + "字🙂"
    theirs = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    assert to_byte_level(text) == theirs.pre_tokenize_str(text)[0][0]
    assert from_byte_level(to_byte_level(text)) == text.encode()


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("今日は天気がいいですね。私はiPhone15を「買った」 それから帰る", 6),
        ("今天天气很好,我们花了3.5元。", 5),
        ("วันนี้อากาศดีมาก ผมชอบกินข้าว", 7),
        ("ສະບາຍດີທຸກຄົນໃນມື້ນີ້", 3),
        ("यह एक छोटा वाक्य है।", 5),
        ("naïve café's, «ça» va", 4),
    ],
)
def test_words_of_any_script_join_to_the_text(text, count):
    words = words_of(VOCABULARY.encode(text))
    assert join_words(words) == text
    assert count <= len(words) <= 2 * count
    assert not any(regex.match(r"[\p{M}。,」]", word.word) for word in words)
    assert not any(regex.search(r"[「เแโไ]$|iPhone$|3\.$", word.word) for word in words)
    assert all(a.start < a.end <= b.start for a, b in pairwise(words))


def test_a_character_that_is_cut_short_is_left_out():
    ids = VOCABULARY.encode("字 a\N{REPLACEMENT CHARACTER}b 字")
    assert (
        VOCABULARY.decode(ids[:2] + ids[3:-1]) == join_words(words_of(ids[:2] + ids[3:-1])) == "ab"
    )


def test_a_long_prompt_loses_its_start_between_two_characters():
    with pytest.warns(
        SonantWarning, match="--prompt is too long: this model takes 11 tokens, with"
    ):
        ids = encode_prompt(VOCABULARY, "字" * 10**6 + "終わり", ["b", "a"], max_tokens=24)
    assert ids == (*VOCABULARY.encode("a, b."), *VOCABULARY.split("わり"))
    with pytest.raises(UsageError, match="Give fewer than these 9"):
        encode_prompt(VOCABULARY, None, list("abcdefghi"), max_tokens=24)
