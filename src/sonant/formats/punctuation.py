"""Where punctuation ends a sentence or a clause, in any script."""

import regex

_AFTER_STOP = r"[\p{Pe}\p{Pf}\p{Pi}\"' ]*$"
has_full_stop = regex.compile(r"[\p{Sentence_Terminal}…]" + _AFTER_STOP).search
ends_clause = regex.compile(r"[\p{Terminal_Punctuation}\p{Pd}\p{Pe}…]" + _AFTER_STOP).search
# "Mr.", "J." and "e.g." look like "No.", so only a pause makes an end of them.
is_abbreviated = regex.compile(r"\p{P}*(?:\p{Lu}\p{Ll}{0,2}\.|(?:\p{LC}\.){2,})").fullmatch


def ends_sentence(word: str, following: str) -> bool:
    return bool(has_full_stop(word)) and not is_abbreviated(word) and not following[:1].islower()
