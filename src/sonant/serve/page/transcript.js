// The words on the page, and playing them. What a model wrote is only ever set as text.

// A word's edges are estimates, so a little more is played on each side.
const MARGIN_SECONDS = 0.08;
const STEPS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

export function clock(seconds) {
  const two = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  const hours = Math.floor(seconds / 3600);
  return `${hours ? `${hours}:${two(seconds / 60)}` : Math.floor(seconds / 60)}:${two(seconds)}`;
}

export class Transcript {
  words = [];
  #buttons = [];
  #focused = 0;
  #playing = null;
  #chosen = null;
  #frame = 0;

  constructor({ scroll, finals, partial, player }) {
    Object.assign(this, { scroll, finals, partial, player });
    player.onplaying = () => this.#follow();
    player.ontimeupdate = () => this.#follow(); // A hidden tab gets no animation frames.
    finals.onkeydown = (event) => {
      if (!(event.key in STEPS)) return;
      event.preventDefault();
      this.#focus(Math.max(0, Math.min(this.words.length - 1, this.#focused + STEPS[event.key])));
    };
  }

  clear() {
    [this.words, this.#buttons, this.#focused, this.#chosen] = [[], [], 0, null];
    this.finals.replaceChildren();
    this.partial.textContent = "";
    URL.revokeObjectURL(this.player.src);
    this.player.removeAttribute("src");
    this.player.load();
    this.player.hidden = true;
  }

  setAudio(blob) {
    this.player.src = URL.createObjectURL(blob);
    this.player.hidden = false;
  }

  // An event of a stream. The newest words stay in view, unless the reader has scrolled back.
  show({ type, text, words }) {
    const { scrollHeight, scrollTop, clientHeight } = this.scroll;
    this.partial.textContent = type === "partial" ? text : "";
    if (type === "final") this.addPhrase(text, words);
    if (scrollHeight - scrollTop - clientHeight < 40) this.scroll.scrollTop = this.scroll.scrollHeight;
  }

  // Shows `text` by the first of these words. Only the text tells which have no space before them.
  addPhrase(text, words) {
    if (!words.length) return;
    const [phrase, time] = [document.createElement("p"), document.createElement("time")];
    phrase.dir = "auto";
    time.textContent = clock(words[0].start);
    phrase.append(time);
    let rest = ` ${text}`;
    for (const word of words) {
      if (!rest) break;
      const joined = !rest.startsWith(" ");
      rest = rest.trimStart().slice(word.word.length);
      const [button, index] = [document.createElement("button"), this.words.length];
      button.className = "word";
      button.textContent = word.word;
      button.title = `${word.start.toFixed(2)} to ${word.end.toFixed(2)} s`;
      button.tabIndex = index ? -1 : 0; // One tab stop for all the words; arrows move among them.
      button.onclick = () => this.#play(index);
      this.words.push(joined ? { ...word, joined } : word);
      this.#buttons.push(button);
      phrase.append(joined ? "" : " ", button);
    }
    this.finals.append(phrase);
  }

  #focus(index) {
    this.#buttons[this.#focused].tabIndex = -1;
    this.#focused = index;
    this.#buttons[index].tabIndex = 0;
    this.#buttons[index].focus();
  }

  // Plays the word alone or, if the recording is playing already, goes on from it.
  #play(index) {
    this.#focus(index);
    if (this.player.hidden) return;
    if (this.player.paused || this.#chosen !== null) this.#chosen = index;
    this.player.currentTime = Math.max(0, this.words[index].start - MARGIN_SECONDS);
    this.player.play().catch(() => {}); // A pause may overtake it. The player reports real faults.
  }

  #follow() {
    cancelAnimationFrame(this.#frame);
    const now = this.player.currentTime;
    if (this.#chosen !== null && now >= this.words[this.#chosen].end + MARGIN_SECONDS) {
      this.player.pause();
    }
    if (this.player.paused) {
      this.#chosen = null;
      return;
    }
    this.#playing?.classList.remove("playing");
    const index = this.#chosen ?? this.words.findLastIndex((word) => word.start <= now);
    this.#playing = this.#buttons[index];
    this.#playing?.classList.add("playing");
    this.#frame = requestAnimationFrame(() => this.#follow());
  }
}
