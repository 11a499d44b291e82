"""Building an n-gram language model from text."""

import gzip
import io
import os
import re
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from sonant.corpus import ljspeech, manifest, parse_corpus_name, read_corpus, table
from sonant.corpus.lines import plain_suffix, read_lines
from sonant.corpus.plain_text import read_prose
from sonant.corpus.reading import find_form
from sonant.corpus.table.header import find_header
from sonant.decode import kneser_ney
from sonant.decode.ngram import is_arpa
from sonant.decode.ngram_tables import END, MARKERS, MAX_ORDER, START
from sonant.errors import LanguageModelError, UsageError, warn
from sonant.files import OutputFile
from sonant.text import Normalizer

_MARKER = re.compile("|".join(MARKERS), re.IGNORECASE)
# A line that opens with a bracket and is not JSON: [music], {laughs}.
_ANNOTATION = re.compile(r'[\[{]\s*[^\s"{}\[\]]')
# With this many n-grams, natural text always gives discounts.
_ENOUGH_NGRAMS = 5_000


class BuiltLanguageModel(msgspec.Struct, frozen=True):
    """The file, and the number of sentences and words in the text and of n-grams of each order."""

    path: Path
    sentences: int
    words: int
    ngrams: tuple[int, ...]


def build_lm(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    order: int = 3,
    case: Literal["lower", "upper", "keep"] = "lower",
    remove_punctuation: bool = True,
    turkish_i: bool = False,
) -> BuiltLanguageModel:
    """Estimate a modified Kneser-Ney model, and write it as an ARPA file.

    Args:
        source: A text file with one sentence a line, or a corpus with transcripts.
        output: Gzipped if its name ends in .gz. It may replace an ARPA model, and no other file.
        order: The most words in an n-gram.
        case: The letter case that the text is put in. A recogniser converts it to its own, so
            only one that writes both cases needs "keep".
        remove_punctuation: Replace punctuation with a space, except apostrophes inside words.
        turkish_i: Keep dotted and dotless I apart in both cases.

    Raises:
        CorpusError: The source is not UTF-8 text, or is a malformed corpus.
        LanguageModelError: It is missing, or has no words.
    """
    source, output = Path(source), Path(output)
    if type(order) is not int or not 1 <= order <= MAX_ORDER:
        raise UsageError(f"The order must be a whole number from 1 to {MAX_ORDER}, not {order!r}.")
    file = OutputFile(output)
    file.check("--output")
    if output.exists() and not is_arpa(output):  # A mistyped name must not replace the text.
        raise UsageError(
            f"{output} exists and is not an ARPA model. Give --output a new file name."
        )
    ids, words = _encode(_read_texts(source), Normalizer(case, remove_punctuation, turkish_i))
    if not len(ids):
        raise LanguageModelError(
            f"{source} has no words. Give a text with one sentence a line, or a transcribed corpus."
        )
    levels = kneser_ney.estimate(ids, len(words), order)
    if any(level.fixed_discounts and len(level.grams) >= _ENOUGH_NGRAMS for level in levels):
        warn(
            f"The counts in {source} are unlike those of natural text, so fixed discounts are "
            "used. If it repeats its lines, remove the repeats for a better model."
        )
    content = io.BytesIO()
    lines = kneser_ney.arpa_text(levels, words)
    if output.suffix.lower() == ".gz":
        with gzip.GzipFile(fileobj=content, mode="wb", compresslevel=4, mtime=0) as packed:
            packed.writelines(lines)
    else:
        content.writelines(lines)
    file.write(content.getvalue())
    sentences, counts = int((ids == START).sum()), tuple(len(level.grams) for level in levels)
    return BuiltLanguageModel(output, sentences, len(ids) - 2 * sentences, counts)


def _read_texts(source: Path) -> Iterator[str]:
    path, split = parse_corpus_name(source)
    if not path.exists():
        raise LanguageModelError(f"{source}: no such file or folder. Check the path of the text.")
    if split or _is_corpus(path):
        return (each.text or "" for each in read_corpus(source, default_split="train"))
    return read_prose(source)


def _is_corpus(path: Path) -> bool:
    """Whether a path is a corpus, and not prose that happens to look like one."""
    if manifest.matches(path):
        return not _ANNOTATION.match(next(read_lines(path), (0, ""))[1])
    form = find_form(path)
    if form not in (table, ljspeech) or plain_suffix(path) in table.SUFFIXES:
        return path.is_dir() or form is not None
    # Prose may mention a recording.
    if table.names_a_recording(path):
        return True
    header = find_header(table.read_first_lines(path))
    if header and any(column.field == "text" for column in header.known):
        warn(
            f"{path} is read as plain text, since the recordings that it names are not there. "
            "If it is a table, end its name in .csv or .tsv."
        )
    return False


def _encode(texts: Iterable[str], normalizer: Normalizer) -> tuple[np.ndarray, list[str]]:
    """The ids of all sentences, each between START and END, and the word of each id."""
    known, ids = {marker: id for id, marker in enumerate(MARKERS)}, array("i")
    for text in texts:
        # Normalising breaks </s> apart, and can join a marker up by dropping what is invisible.
        if words := _MARKER.sub(" ", normalizer(_MARKER.sub(" ", text))).split():
            ids.extend([START, *(known.setdefault(word, len(known)) for word in words), END])
    return np.frombuffer(ids, np.intc), list(known)
