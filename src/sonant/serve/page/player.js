// Plays a recording or one word of it, and moves the highlight along.

// A word's edges are estimates, so a little more is played on each side.
const MARGIN_SECONDS = 0.08;

export function pauseAll(except = null) {
  for (const audio of document.querySelectorAll("audio")) if (audio !== except) audio.pause();
}

export class Player {
  #audio;
  #transcript;
  #chosen = null;
  #frame = 0;

  constructor(audio, transcript) {
    [this.#audio, this.#transcript] = [audio, transcript];
    audio.onplay = () => {
      pauseAll(audio);
      if (this.#chosen === null) transcript.scroll.scrollIntoView({ block: "nearest" });
    };
    audio.onplaying = () => this.#follow();
    audio.ontimeupdate = () => this.#follow(); // A hidden tab gets no animation frames.
  }

  get hasAudio() {
    return !this.#audio.hidden;
  }

  setAudio(blob) {
    URL.revokeObjectURL(this.#audio.src);
    this.#audio.removeAttribute("src");
    if (blob) this.#audio.src = URL.createObjectURL(blob);
    this.#audio.load();
    [this.#audio.hidden, this.#chosen] = [!blob, null];
  }

  // Plays the word alone or, if the recording is playing already, goes on from it.
  playWord(index) {
    if (!this.hasAudio) return;
    if (this.#audio.paused || this.#chosen !== null) this.#chosen = index;
    this.#audio.currentTime = Math.max(0, this.#transcript.words[index].start - MARGIN_SECONDS);
    this.#audio.play().catch(() => {}); // A pause may overtake it. The element reports real faults.
  }

  #follow() {
    cancelAnimationFrame(this.#frame);
    const [{ words }, now] = [this.#transcript, this.#audio.currentTime];
    if (this.#chosen !== null && now >= words[this.#chosen].end + MARGIN_SECONDS) this.#audio.pause();
    if (this.#audio.paused) {
      this.#chosen = null;
      return;
    }
    this.#transcript.highlight(this.#chosen ?? words.findLastIndex((word) => word.start <= now));
    this.#frame = requestAnimationFrame(() => this.#follow());
  }
}
