// Words as data: from the server's results, and into text and requests for subtitles.

export function clock(seconds) {
  const two = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  const hours = Math.floor(seconds / 3600);
  return `${hours ? `${hours}:${two(seconds / 60)}` : Math.floor(seconds / 60)}:${two(seconds)}`;
}

// The first of `words`, which spell `text`. Only the text tells which have no space before them.
export function wordsOf(text, words, offset = 0) {
  const found = [];
  for (const { word, start, end } of words) {
    if (!text) break;
    found.push({ word, start: start + offset, end: end + offset, joined: !text.startsWith(" ") });
    text = text.trimStart().slice(word.length);
  }
  return found;
}

export function phrasesOf({ text, words, segments }) {
  let [numWords, position] = [0, 0];
  const phrases = segments.map((segment) => {
    const isJoined = position > 0 && text.startsWith(segment.text, position);
    position = text.indexOf(segment.text, position) + segment.text.length;
    const candidates = words.slice(numWords, numWords + segment.text.length);
    const own = wordsOf(`${isJoined ? "" : " "}${segment.text}`, candidates);
    numWords += own.length;
    return { words: own, channel: segment.channel };
  });
  return phrases.filter((phrase) => phrase.words.length);
}

// A correction may be no word or several. Several share the time of the one that they replace.
function corrected(words) {
  let needsSpace = false;
  return words.flatMap(({ word, start, end, joined, original }) => {
    const texts = original === undefined ? [word] : word.split(" ").filter(Boolean);
    const isJoined = joined && !needsSpace;
    needsSpace = !texts.length && !isJoined;
    const at = (index) => (index === texts.length ? end : start + ((end - start) * index) / texts.length);
    return texts.map((text, index) => ({ word: text, start: at(index), end: at(index + 1), joined: isJoined && !index }));
  });
}

function correctedPhrases(phrases) {
  return phrases.map((each) => ({ ...each, words: corrected(each.words) })).filter(({ words }) => words.length);
}

export const joinWords = (words) => words.map(({ word, joined }) => (joined ? word : ` ${word}`)).join("");

export const countWords = (phrases) => phrases.reduce((sum, { words }) => sum + corrected(words).length, 0);

// One phrase to a line, as the page shows them.
export function plainText(phrases) {
  return correctedPhrases(phrases).map(({ words }) => joinWords(words).trimStart()).join("\n");
}

export function subtitlesRequest(format, { phrases, duration }) {
  phrases = correctedPhrases(phrases);
  const words = phrases.flatMap((phrase) => phrase.words);
  // Subtitles need segments only to keep channels apart.
  const segments = phrases
    .filter(({ channel }) => channel !== undefined)
    .map(({ words, channel }) => ({ start: words[0].start, end: words.at(-1).end, text: joinWords(words).trimStart(), channel }));
  return { format, duration, words, segments };
}
