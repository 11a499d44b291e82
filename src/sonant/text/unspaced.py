"""Finding the words of scripts that put no spaces between them."""

import functools
from typing import Any

import regex

# The first that a text has decides which of BudouX's models reads it.
_MODELS = {
    "japanese": regex.compile(r"[\p{Hiragana}\p{Katakana}]"),
    "simplified_chinese": regex.compile(r"\p{Han}"),
    "thai": regex.compile(r"\p{Thai}"),
}
# It has none for these, so they are cut between clusters of a few characters.
_OTHERS = regex.compile(r"[\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_CLUSTERS = regex.compile(r"\X{1,4}")
_CHARACTER = regex.compile(r"\X")
# No word starts with a closing mark, or ends with an opening one or a vowel that is written first.
# Nor is a number or a word in an alphabet cut.
_NO_BREAK = regex.compile(
    r"(?=[\p{P}--[\p{Ps}\p{Pi}]]|[ๆฯ])|(?<=[\p{Ps}\p{Pi}\p{Logical_Order_Exception}\u17d2])"
    r"|(?<=[\p{LC}\d][.,:']?)(?=[\p{LC}\d])",
    regex.V1,
)


def find_word_starts(text: str) -> list[int]:
    """The indices at which words start in a text with no spaces. The first is 0."""
    if text.isascii():
        return [0]
    if language := next((name for name, script in _MODELS.items() if script.search(text)), None):
        parts = _parser(language).parse(text)
    elif _OTHERS.search(text):
        parts = _CLUSTERS.findall(text)
    else:
        return [0]
    allowed, starts, index = {each.start() for each in _CHARACTER.finditer(text)}, [0], 0
    for part in parts:
        if (index := index + len(part)) in allowed and not _NO_BREAK.match(text, index):
            starts.append(index)
    return starts


@functools.cache
def _parser(language: str) -> Any:
    import budoux

    return getattr(budoux, f"load_default_{language}_parser")()
