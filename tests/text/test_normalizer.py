import itertools
import json
import random
import sys
import unicodedata

import msgspec
import pytest

from sonant.errors import UsageError
from sonant.text import Normalizer, remove_tags

EVERY_SETTING = [
    Normalizer(*settings)
    for settings in itertools.product(["lower", "upper", "keep"], [True, False], [True, False])
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Hello,\tWORLD!\r\n", "hello world"),
        ("well-known;yes—no/maybe...so", "well known yes no maybe so"),
        ("Don’t say 'no', l´été dʼor", "don't say no l'été d'or"),
        ("the dogs' ' ''quoted''text", "the dogs quoted text"),
        ("«\u00a0Ça va\u202f?\u00a0»", "ça va"),
        ("\ufeffhy\u00adphen\u200e zero\u200bwidth", "hyphen zero width"),
        ("$5 + 3", "$5 + 3"),
        ("R&D, up 5% (or 2‰); #1 @ §3, ٥٪!", "r&d up 5% or 2‰ #1 @ §3 ٥٪"),
        ("col·legi · Straße", "col·legi straße"),
        ("你好，世界。", "你好 世界"),
        ("?!", ""),
    ],
)
def test_the_default_form(text, expected):
    assert Normalizer()(text) == expected


@pytest.mark.parametrize(
    "tag",
    [
        "[noise]", "[NOISE]", "<unk>", "<SPOKEN_NOISE>", "[vocalized-noise]", "!SIL", "++breath++",
        "{breath}", "<COMMA>", "</s>", "<|en|>", "[UNK]", "[disfluency]", "[bruit]", "[шум]", "[*]",
        "[[noise]]", "%HESITATION", "[background noise]", "[door slams]", "[ Music ]", "(laughs)",
        "[inaudible 00:01:23]", "[noise]<sil>", "(clears throat)", "*coughs*", "<no speech>",
        "[noise in the street]", "[Music]", "[Laughter]", "[Crying]", "[Door Slams]", "[Musique]",
        "[Speaker 1]", "[BLANK_AUDIO]", "{gasp}", "{ns}", "{NOISE}", "[Ann laughs]",
    ],
)  # fmt: skip
def test_a_tag_is_not_a_word(tag):
    assert remove_tags(f"{tag} So, {tag} it is. {tag}") == "So, it is."
    assert Normalizer(case="upper")(f"so {tag}, it is") == "SO IT IS"


@pytest.mark.parametrize(
    "text",
    [
        "he [the President] said [and I quote]  so",
        "[He] left [having waited three long hours]",
        "the music (which was loud) stopped (twice)",
        "[T]he word[s] of x[i] in [1984]",
        "if a < b and c > d, C++ or C++",
        "il dit <<Bonjour>>",
        "Stop!Silence! *really* 5%",
    ],
)
def test_what_is_spoken_is_not_a_tag(text):
    assert remove_tags(text) == text


@pytest.mark.parametrize("remove_punctuation", [True, False])
def test_a_name_or_a_made_up_word_loses_only_its_brackets(remove_punctuation):
    text = "[Smith] met [Mr. King] and [Émile O'Neil] {alrighty}"
    assert remove_tags(text) == "Smith met Mr. King and Émile O'Neil alrighty"
    normalize = Normalizer(remove_punctuation=remove_punctuation)
    assert normalize(normalize(text)) == normalize(remove_tags(text)) == normalize(text)
    assert normalize("[Smith]: yes").strip(": ") == "yes"


def test_a_tag_may_touch_a_word():
    assert Normalizer()("yes[noise]no<unk> [laughter-well] 你好[笑]世界") == "yes no well 你好 世界"


def test_tags_and_symbols_are_settings():
    text = "[noise] 5% <unk>"
    assert Normalizer(remove_tags=False)(text) == "noise 5% <unk>"
    assert Normalizer(keep_symbols=False)(text) == "5"
    assert Normalizer(remove_punctuation=False)(f"Oh, {text}") == "oh, 5%"


def test_case_and_punctuation_are_settings():
    assert Normalizer(case="upper")("It’s été!") == "IT'S ÉTÉ"
    assert Normalizer(case="keep", remove_punctuation=False)(" It’s  été! ") == "It's été!"


@pytest.mark.parametrize(
    "text",
    [
        "नमस्ते दुनिया क्षत्रिय",
        "മലയാളം സംസാരിക്കുന്നു അവന്\u200d",
        "สวัสดีครับ น้ำ ที่นี่",
        "مَرْحَبًا بِكُمْ",
        "می\u200cخواهم کتاب\u200cها",
        "שָׁלוֹם צה״ל",
        "tiếng việt",
        "hawaiʻi",
    ],
)
def test_marks_and_joiners_survive(text):
    assert Normalizer()(f"{text}.") == unicodedata.normalize("NFC", text)


def test_dotted_and_dotless_i_survive():
    assert Normalizer()("İstanbul ılık") == "istanbul ılık"
    assert Normalizer()("I\u0307yi") == "iyi"
    assert Normalizer(turkish_i=True)("IĞDIR İZMİR") == "ığdır izmir"
    assert Normalizer(case="upper", turkish_i=True)("ığdır izmir") == "IĞDIR İZMİR"


@pytest.mark.parametrize("normalize", EVERY_SETTING, ids=repr)
def test_it_is_idempotent_and_blind_to_composition(normalize):
    rng = random.Random(0)
    awkward = (
        "iIİıßŉǰΐΣςᾳﬁǅéa=¨'’`´·-. \t\u00ad\u200b\u200c\u0301\u0307\u0323\u0338\u0345\u1100\u1161"
        "[]<>[]<>%"
    )
    for _ in range(1500):
        text = "".join(
            rng.choice(awkward) if rng.random() < 0.85 else chr(rng.randrange(0x3000))
            for _ in range(rng.randrange(8))
        )
        once = normalize(text)
        assert normalize(once) == once, ascii(text)
        assert normalize(unicodedata.normalize("NFD", text)) == once, ascii(text)


def test_no_letter_or_mark_of_any_script_is_lost():
    kept = (chr(code) for code in range(sys.maxunicode) if code != ord("ʼ"))
    word = "a".join(each for each in kept if unicodedata.category(each)[0] in "LMN")
    assert Normalizer(case="keep")(word) == unicodedata.normalize("NFC", word)


@pytest.mark.slow
def test_librispeech_keeps_its_word_count(data):
    for name in ("test", "dev", "train"):
        for line in (data / "librispeech" / f"{name}.jsonl").read_text().splitlines():
            text = json.loads(line)["text"]
            assert len(Normalizer()(text).split()) == len(text.split())


def test_it_is_saved_and_checked_as_config():
    normalize = Normalizer(case="upper", turkish_i=True)
    assert msgspec.json.decode(msgspec.json.encode(normalize), type=Normalizer) == normalize
    with pytest.raises(msgspec.ValidationError, match="lowercase"):
        msgspec.toml.decode("lowercase = true", type=Normalizer)
    with pytest.raises(UsageError, match="title"):
        Normalizer(case="title")
