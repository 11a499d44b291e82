"""Grouping a transcript's words into segments, and ordering those of several channels."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sonant.errors import UsageError
from sonant.formats.fields import spoken_words
from sonant.records import Alignment, Segment, Transcript, Word
from sonant.text.sentences import ends_clause, ends_spoken_sentence, is_trailing_mark

PHRASE_SECONDS = 10


class SegmentWords(NamedTuple):
    """The words of a segment. `channel` is None unless the channels were split."""

    channel: int | None
    words: Sequence[Word]

    def segment(self) -> Segment:
        return Segment.from_words(self.words, self.channel)


def find_phrases(
    channels: Mapping[int | None, Sequence[Word]],
    pause_seconds: float,
    longest_seconds: float = PHRASE_SECONDS,
) -> Iterator[SegmentWords]:
    """The phrases of all channels, in the order in which they start.

    Where two speak at once, each finishes its phrase. One that pauses for another's answer is cut
    there, so that the answer comes before what follows it.
    """
    phrases = (
        SegmentWords(channel, phrase)
        for channel, words in channels.items()
        for phrase in split_phrases(words, pause_seconds, longest_seconds)
    )
    waiting = [(phrase.words[0].start, number, phrase) for number, phrase in enumerate(phrases)]
    heapq.heapify(waiting)
    while waiting:
        _, number, (channel, words) = heapq.heappop(waiting)
        stop = _first_answer(words, waiting[0][2].words[0]) if waiting else len(words)
        yield SegmentWords(channel, words[:stop])
        if stop < len(words):
            heapq.heappush(
                waiting, (words[stop].start, number, SegmentWords(channel, words[stop:]))
            )


def channel_phrases(result: Transcript | Alignment) -> list[SegmentWords]:
    """The words of each segment if the channels were split, and otherwise all words as one."""
    if isinstance(result, Alignment) or all(each.channel is None for each in result.segments):
        return [SegmentWords(None, result.words)]
    return segment_phrases(result)


def segment_phrases(result: Transcript) -> list[SegmentWords]:
    """The words of each segment."""
    counts = list(_count_words(result))
    if sum(counts) != len(result.words):
        raise UsageError(
            f"The transcript has {len(result.words):,} words and its segments {sum(counts):,}, "
            "so a word's channel is unknown. Change both alike, or give it no segments."
        )
    edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [
        SegmentWords(segment.channel, result.words[first:stop])
        for segment, (first, stop) in zip(result.segments, edges, strict=True)
    ]


def _count_words(result: Transcript) -> Iterator[int]:
    """Those of each segment. Text between two spaces is one word, unless it starts with several."""
    words, done = result.words, 0
    for segment in result.segments:
        first = done
        for text in segment.text.split():
            while done < len(words) - 1 and _starts_with(text, words[done], words[done + 1]):
                text, done = text.removeprefix(words[done].word), done + 1
            done += 1
        yield done - first


def _starts_with(text: str, word: Word, following: Word) -> bool:
    return bool(word.word and following.word) and text.startswith(word.word + following.word)


def words_by_channel(result: Transcript | Alignment) -> dict[int | None, list[Word]]:
    """The spoken words of each channel, in the channels' order."""
    channels: dict[int | None, list[Word]] = {}
    for channel, words in sorted(channel_phrases(result), key=lambda each: each.channel or 0):
        channels.setdefault(channel, []).extend(spoken_words(words))
    return channels


def split_phrases(
    words: Iterable[Word], pause_seconds: float, longest_seconds: float = PHRASE_SECONDS
) -> Iterator[Sequence[Word]]:
    """Split at sentence ends and long pauses, reading one word past each.

    A phrase that grows too long without either is cut in its second half: at the longest pause
    after a clause or, if it has no clause end, at the longest of all.
    """
    held: list[Word] = []

    def pause_before(index: int) -> float:
        return held[index].start - held[index - 1].end

    for word in words:
        held.append(word)
        if (index := len(held) - 1) == 0 or is_trailing_mark(word.word):
            continue
        pause, before = pause_before(index), _last_word(held[:-1])
        if pause >= pause_seconds or ends_spoken_sentence(before, word.word, pause):
            stop = index
        elif word.end - held[0].start > longest_seconds:
            stops = (n for n in range(index, index // 2, -1) if not is_trailing_mark(held[n].word))
            stop = max(stops, key=lambda n: (ends_clause(held[n - 1].word), pause_before(n)))
        else:
            continue
        yield held[:stop]
        held = held[stop:]
    if held:
        yield held


def _last_word(words: Sequence[Word]) -> str:
    """With the marks that follow it after a space, as in French."""
    first = len(words) - 1
    while first and is_trailing_mark(words[first].word):
        first -= 1
    return " ".join(word.word for word in words[first:])


def _first_answer(words: Sequence[Word], answer: Word) -> int:
    """The index of the word after the pause that holds most of `answer`, or the number of words."""
    for index in range(1, len(words)):
        shared = min(answer.end, words[index].start) - max(answer.start, words[index - 1].end)
        if 2 * shared > answer.end - answer.start:
            return index
    return len(words)
