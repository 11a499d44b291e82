// One recording on the page: its status, its buttons, its words and its player.

import { copy, download } from "./exports.js";
import { Player } from "./player.js";
import { showError } from "./server.js";
import { Transcript } from "./transcript.js";
import { joinParts } from "./wav.js";
import { clock, countWords } from "./words.js";

const COPIED_MS = 1500;

export const cards = new Set();

export class Card {
  // "waiting", "transcribing" or "converting" of a file, "live" of a dictation, or else "idle".
  state = "idle";
  // Whoever works on the recording sets these. Without `onRetry` there is no such button.
  onCancel = null;
  onRetry = null;

  constructor(recording, { list, template, onDictate }) {
    this.recording = recording;
    this.element = template.content.firstElementChild.cloneNode(true);
    const parts = [...this.element.querySelectorAll("[class]")];
    const ui = (this.ui = Object.fromEntries(parts.map((each) => [each.className, each])));
    const { data } = recording;
    this.element.ariaLabel = ui.title.textContent = data.title;
    this.transcript = new Transcript(ui, {
      onPlay: (index) => this.player.playWord(index),
      onCorrecting: () => {
        ui.player.pause();
        ui.notice.textContent = data.warnings ?? "";
      },
      onCorrected: () => {
        recording.save();
        if (this.state === "idle") this.setState("idle");
      },
    });
    this.player = new Player(ui.player, this.transcript);
    this.transcript.replace(data.phrases);
    this.#bindButtons(onDictate);

    const older = [...cards].filter((card) => card.recording.data.order <= data.order);
    const next = older.sort((one, other) => other.recording.data.order - one.recording.data.order)[0];
    list.insertBefore(this.element, next?.element ?? null);
    cards.add(this);
    this.setState("idle");
  }

  // `progress` is from 0 to 1, if it is known.
  setState(state, status = this.#summary(), progress = null) {
    const { ui, recording } = this;
    const hasWords = recording.data.phrases.length + recording.data.partial.length > 0;
    const isAtWork = !["idle", "live"].includes(state);
    this.state = state;
    this.element.classList.toggle("live", state === "live");
    this.transcript.canCorrect = state !== "transcribing"; // The whole result will replace its words.
    if (ui.status.textContent !== status) ui.status.textContent = status;
    ui.notice.textContent = recording.data.warnings ?? "";
    if (progress === null) ui.progress.removeAttribute("value");
    else ui.progress.value = progress;
    ui.progress.hidden = !isAtWork || state === "waiting";
    ui.cancel.hidden = !isAtWork;
    ui.dictate.hidden = !recording.data.isDictation;
    ui.retry.hidden = state !== "idle" || !this.onRetry;
    ui.remove.hidden = state !== "idle";
    ui.scroll.hidden = !hasWords && state !== "live";
    for (const button of [ui.copy, ui.txt, ui.srt, ui.vtt, ui.correct]) {
      // A live card shows them from the start, so that it does not grow.
      [button.hidden, button.disabled] = [ui.scroll.hidden, !hasWords];
    }
    ui.correct.disabled ||= !this.transcript.canCorrect;
  }

  showError(error) {
    showError(this.ui.error, error);
  }

  async loadAudio() {
    const { data, parts } = this.recording;
    try {
      if (parts.length) this.player.setAudio(data.isDictation ? await joinParts(parts) : parts[0].blob);
    } catch (error) {
      this.showError(new Error(`The audio cannot be loaded. ${error.message}`));
    }
  }

  #summary() {
    const { phrases, duration, isComplete, isDictation } = this.recording.data;
    const count = countWords(phrases);
    if (!phrases.length) {
      if (isComplete) return "No speech was recognised.";
      return isDictation ? "Interrupted before any words came." : "Not transcribed.";
    }
    const words = `${count.toLocaleString("en")} ${count === 1 ? "word" : "words"}`;
    const extent = isComplete ? `${words} in ${clock(duration)}.` : `Interrupted after ${words}, at ${clock(duration)}.`;
    return `${extent} ${this.player.hasAudio ? "Click a word to play it." : "There is no audio to play."}`;
  }

  #bindButtons(onDictate) {
    const { ui, recording } = this;
    const reporting = (action) => () => action().catch((error) => this.showError(error));
    ui.dictate.onclick = (event) => onDictate(event, this);
    ui.cancel.onclick = () => this.onCancel();
    // Once Cancel has gone, the second click of a double click lands on one of these.
    ui.retry.onclick = ({ detail }) => detail < 2 && this.onRetry();
    ui.remove.onclick = ({ detail }) => detail < 2 && this.#remove();
    ui.copy.onclick = reporting(async () => {
      await copy(recording.data);
      ui.copy.textContent = "Copied";
      setTimeout(() => (ui.copy.textContent = "Copy"), COPIED_MS);
    });
    for (const format of ["txt", "srt", "vtt"]) ui[format].onclick = reporting(() => download(recording.data, format));
    ui.correct.onclick = () => {
      if (!this.transcript.correctChosen()) ui.notice.textContent = "Click or tap the word first, then Correct word.";
    };
    ui.player.onerror = () => {
      this.player.setAudio(null);
      this.showError(new Error("This browser cannot play the audio."));
      if (this.state === "idle") this.setState("idle");
    };
  }

  async #remove() {
    const question = `Remove "${this.recording.data.title}", with its words and audio? This cannot be undone.`;
    if (!this.recording.isEmpty && !confirm(question)) return;
    this.player.setAudio(null);
    await this.recording.remove();
    this.element.remove();
    cards.delete(this);
  }
}
