import json
import random
from importlib.resources import files

import pytest

from sonant.text import score
from sonant.text.scoring import as_written
from sonant.text.scoring_normalizers import normalize_basic, normalize_english

WORDS = """Dr. Mr Mrs. St. won't it's she'd been y'all gonna kinda sorta dunno 'cause cause uh um
    [noise] <unk> (laughs) $25 £3.50 1,000 3rd 1984 10% 0.5 twenty five one oh double seven hundred
    and a half point million dollars cents percent minus first 1960s colour organise café don’t , .
    ? - THE Commons""".split()  # noqa: SIM905


def test_english_equals_the_normaliser_in_transformers():
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    spellings = json.loads((files("whisper_normalizer") / "normalizers/english.json").read_text())
    oracle, rng = EnglishTextNormalizer(spellings), random.Random(0)
    for _ in range(500):
        text = " ".join(rng.choices(WORDS, k=rng.randrange(12)))
        assert normalize_english(text).split() == oracle(text).split(), text


def test_english_makes_digits_and_titles_equal_to_words():
    assert normalize_english("[noise] Dr. Lee paid $25 on the 3rd, in 1984. (laughs)") == (
        normalize_english(
            "doctor lee paid twenty five dollars on the third in nineteen eighty four"
        )
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("¿Qué pasó, SEÑOR? [noise]", "qué pasó señor"),
        ("L’instant d´après 'ici' — Marie-Salomé", "l'instant d'après ici marie salomé"),
        ("ΟΔΟΣ; Ёж", "οδος ёж"),
        ("मैं गेंद खेलने जा रहा हूँ।", "मैं गेंद खेलने जा रहा हूँ"),
        ("தமிழ் மொழி.", "தமிழ் மொழி"),
        ("ไม่มี แม้แต่", "ไม่มีแม้แต่"),
        ("می\u200cروم؟", "می\u200cروم"),
        ("안녕 하세요!", "안녕 하세요"),
        ("今天 天气，很 好。", "今天天气很好"),
        ("ｺｰﾋｰ を ＡＢＣ　１２ 杯", "コーヒーをabc 12杯"),
        ("50 % of Acme™ ❤️ 👨\u200d🔬 ﬁne (he said)", "50 of acme fine he said"),
    ],
)
def test_basic_keeps_what_is_spelling_in_every_script(text, expected):
    assert as_written(normalize_basic(text)) == expected
    assert normalize_basic(normalize_basic(text)) == normalize_basic(text)


def test_basic_pairs_the_turkish_is_only_in_turkish():
    assert normalize_basic("IŞIK İyi", "tr") == "ışık iyi"
    assert normalize_basic("IT", "it") == "it"


@pytest.mark.parametrize(
    ("reference", "hypothesis", "words", "characters", "errors"),
    [
        ("今天 天气 很 好", "今天天气很好。", 6, 6, 0),
        ("今天天气很好", "今天 天汽 很好", 6, 6, 1),
        ("我用 iPhone 12 拍", "我用iphone 12拍", 5, 12, 0),
        ("ไม่ มี", "ไมมี", 3, 5, 1),  # A tone mark is lost.
    ],
)
def test_unspaced_scripts_are_scored_by_character(reference, hypothesis, words, characters, errors):
    found = score([normalize_basic(reference)], [normalize_basic(hypothesis)])
    assert (found.wer, found.cer) == (errors / words, errors / characters)
