// A recording's words on the page, and correcting them. What a model wrote is only ever set as text.

import { clock, joinWords } from "./words.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };
// After the reader has scrolled, the highlight leaves the view alone for this long.
const READING_MS = 4000;

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

export class Transcript {
  words = [];
  canCorrect = true;
  #spans = [];
  #numPhrases = 0;
  #focused = 0;
  #hasChoice = false;
  #highlighted = null;
  #scrolledAt = -Infinity;

  constructor({ scroll, finals, partial }, { onPlay, onCorrecting, onCorrected }) {
    Object.assign(this, { scroll, finals, partial, onCorrecting, onCorrected });
    const indexOf = ({ target }) => this.#spans.indexOf(target);
    finals.onclick = (event) => {
      const index = indexOf(event);
      if (index < 0 || !getSelection().isCollapsed) return; // A drag over text also ends in a click.
      this.#focus(index);
      onPlay(index);
    };
    finals.ondblclick = (event) => indexOf(event) >= 0 && this.#correct(indexOf(event));
    finals.onkeydown = (event) => {
      const index = indexOf(event);
      if (index < 0 || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
      if (event.key in STEPS) this.#focus(Math.max(0, Math.min(this.words.length - 1, index + STEPS[event.key])));
      else if (event.key === "Enter" || event.key === " ") onPlay(index);
      else if (event.key === "F2") this.#correct(index);
      else return;
      event.preventDefault();
    };
    for (const type of ["wheel", "touchmove"]) {
      scroll.addEventListener(type, () => (this.#scrolledAt = performance.now()), { passive: true });
    }
  }

  // Adds the phrases that are not shown yet. The newest words stay in view, unless the reader has
  // scrolled back.
  extend(phrases, partial = [], numStable = 0) {
    const { scrollHeight, scrollTop, clientHeight } = this.scroll;
    this.#append(phrases);
    const [stable, unstable] = [partial.slice(0, numStable), partial.slice(numStable)].map(joinWords);
    this.partial.replaceChildren(stable, element("span", { className: "unstable", textContent: unstable }));
    if (scrollHeight - scrollTop - clientHeight < 40) this.scrollToEnd();
  }

  replace(phrases) {
    const { scrollTop } = this.scroll;
    [this.words, this.#spans, this.#numPhrases, this.#focused, this.#hasChoice] = [[], [], 0, 0, false];
    this.finals.replaceChildren();
    this.#append(phrases);
    this.scroll.scrollTop = scrollTop;
  }

  scrollToEnd() {
    this.scroll.scrollTop = this.scroll.scrollHeight;
  }

  highlight(index) {
    const span = this.#spans[index];
    if (span === this.#highlighted) return;
    this.#highlighted?.classList.remove("playing");
    this.#highlighted = span;
    span?.classList.add("playing");
    if (!span || performance.now() - this.#scrolledAt < READING_MS) return;
    const [word, box] = [span.getBoundingClientRect(), this.scroll.getBoundingClientRect()];
    if (word.top < box.top || word.bottom > box.bottom) this.scroll.scrollTop += word.top - box.top - box.height / 3;
  }

  // Tells whether a word had been chosen.
  correctChosen() {
    if (this.#hasChoice) this.#correct(this.#focused);
    return this.#hasChoice;
  }

  #append(phrases) {
    for (const { words } of phrases.slice(this.#numPhrases)) {
      const phrase = element("p", { dir: "auto" });
      phrase.append(element("time", { textContent: clock(words[0].start) }));
      for (const [place, word] of words.entries()) {
        // One tab stop for all the words; arrows move among them.
        const span = element("span", { className: "word", role: "button", tabIndex: this.words.length ? -1 : 0 });
        this.words.push(word);
        this.#spans.push(span);
        render(span, word);
        phrase.append(word.joined && place ? "" : " ", span);
      }
      this.finals.append(phrase);
    }
    this.#numPhrases = phrases.length;
  }

  #focus(index) {
    const [before, span] = [this.#spans[this.#focused], this.#spans[index]];
    before.tabIndex = -1;
    before.classList.remove("chosen");
    [this.#focused, this.#hasChoice, span.tabIndex] = [index, true, 0];
    span.classList.add("chosen");
    span.focus();
  }

  #correct(index) {
    if (!this.canCorrect) return;
    this.onCorrecting();
    this.#focus(index);
    const [word, span] = [this.words[index], this.#spans[index]];
    const original = word.original ?? word.word;
    const value = word.word || original;
    const input = element("input", { className: "correction", value, size: value.length + 4, dir: "auto" });
    Object.assign(input, { ariaLabel: "Correction", autocapitalize: "off", enterKeyHint: "done" });
    const close = (isKept) => {
      input.onblur = null;
      input.replaceWith(span);
      if (!isKept) return;
      word.word = input.value.trim().replace(/\s+/g, " ");
      word.original = word.word === original ? undefined : original;
      render(span, word);
      this.onCorrected();
    };
    input.onblur = () => close(true);
    input.onkeydown = (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      event.preventDefault();
      close(event.key === "Enter");
      span.focus();
    };
    span.replaceWith(input);
    input.focus();
    input.select();
  }
}

function render(span, { word, start, end, original }) {
  const isCorrected = original !== undefined;
  span.textContent = word;
  span.title = `${start.toFixed(2)} to ${end.toFixed(2)} s${isCorrected ? `, recognised as "${original}"` : ""}`;
  span.classList.toggle("corrected", isCorrected);
  if (isCorrected) span.dataset.original = original;
}
