// Streams the microphone into a new recording, or onto the end of an earlier one.

import * as api from "./api.js";
import { cards } from "./card.js";
import { openMicrophone } from "./microphone.js";
import { pauseAll } from "./player.js";
import { Recording } from "./recording.js";
import { server, showError } from "./server.js";
import { wordsOf } from "./words.js";

// After Stop, how long the server may send nothing.
const FINISH_MS = 15_000;
// Stop turns into Start, so a press this soon after it is taken to be the same press.
const REST_MS = 1000;
// Of 50 ms each.
const BLOCKS_PER_PART = 10;

export class Dictation {
  // "idle", "opening", "recording", "finishing" or "resting".
  #state = "idle";
  #card = null;
  #stop = null;

  constructor(ui, addCard) {
    Object.assign(this, { ui, addCard });
    server.addEventListener("change", () => this.render());
  }

  // The main button, or that of a card.
  press({ detail }, card = null) {
    if (detail > 1) return;
    if (this.#state === "idle") this.#run(card);
    else if (this.#state === "recording") this.#stop();
  }

  render() {
    const { record, level, recordHint } = this.ui;
    const isRecording = this.#state === "recording";
    const isBusy = !isRecording && this.#state !== "idle";
    document.body.classList.toggle("recording", isRecording);
    [level.hidden, recordHint.hidden] = [!isRecording, isRecording];
    recordHint.textContent = this.#state === "opening" ? "Opening the microphone…" : "Words appear as you speak.";
    record.textContent = isRecording ? "Stop the microphone" : "Start the microphone";
    // While busy they are not disabled outright, or they would lose the keyboard's focus.
    record.ariaDisabled = isBusy;
    record.disabled = !isRecording && !server.isReady;
    for (const card of cards) {
      const isOwn = isRecording && card === this.#card;
      card.ui.dictate.textContent = isOwn ? "Stop" : "Continue";
      card.ui.dictate.ariaDisabled = isBusy;
      card.ui.dictate.disabled = isRecording ? !isOwn : !server.isReady;
    }
  }

  #setState(state) {
    this.#state = state;
    this.render();
  }

  async #run(card) {
    const errorLine = card?.ui.error ?? this.ui.error;
    showError(errorLine, null);
    this.#setState("opening");
    card?.setState("live", "Opening the microphone…");
    let microphone;
    try {
      microphone = await openMicrophone();
      await this.#record(microphone, card);
    } catch (error) {
      showError(errorLine, error);
      card?.setState("idle");
    } finally {
      microphone?.close();
      this.#setState(this.#card ? "resting" : "idle");
      if (this.#card) setTimeout(() => this.#setState("idle"), REST_MS);
      this.#card = null;
    }
  }

  async #record(microphone, earlier) {
    const rate = microphone.sampleRate;
    const offset = earlier?.recording.data.duration ?? 0;
    let [blocks, numSamples, timer] = [[], 0, null];

    const showStatus = () => card.setState("live", this.#state === "finishing" ? "Finishing…" : "Listening…");

    function waitAgain() {
      clearTimeout(timer);
      timer = setTimeout(() => stream.abandon(new Error("The server stopped answering.")), FINISH_MS);
    }

    function onEvent({ type, text, words, stable }) {
      const own = wordsOf(` ${text}`, words, offset);
      data.partial = type === "partial" ? own : [];
      if (type === "final" && own.length) data.phrases.push({ words: own });
      showStatus();
      card.transcript.extend(data.phrases, data.partial, stable);
      if (timer) waitAgain();
      keepBlocks();
    }

    function keepBlocks() {
      if (blocks.length) recording.parts.push({ blob: new Blob(blocks), rate });
      blocks = [];
      data.duration = offset + numSamples / rate;
      recording.saveSoon();
    }

    const onSamples = (samples) => {
      if (!samples.length) return;
      stream.send(samples);
      numSamples += samples.length;
      if (blocks.push(samples) >= BLOCKS_PER_PART) keepBlocks();
      const peak = samples.reduce((most, sample) => Math.max(most, Math.abs(sample)), 1);
      this.ui.level.value = 20 * Math.log10(peak / 32768);
    };

    this.#stop = async () => {
      if (this.#state !== "recording") return;
      this.#setState("finishing");
      showStatus();
      waitAgain();
      await microphone.flush();
      microphone.close();
      stream.end();
    };

    const stream = await api.openStream({ sampleRate: rate, language: this.ui.language.value, onEvent });
    const card = (this.#card = earlier ?? this.addCard(Recording.create({ title: newTitle(), isDictation: true })));
    const { recording } = card;
    const { data } = recording;
    data.isComplete = false;
    pauseAll();
    card.player.setAudio(null);
    showStatus();
    await microphone.start(onSamples, this.#stop).catch(stream.abandon);
    this.#setState("recording");
    card.transcript.scrollToEnd();
    for (const each of [card.element, card.ui.scroll]) each.scrollIntoView({ block: "nearest" });

    const failure = await stream.closed;
    clearTimeout(timer);
    microphone.close();
    this.#setState("finishing");
    keepBlocks();
    recording.keepPartial();
    data.isComplete = !failure;
    card.transcript.extend(data.phrases);
    card.showError(failure);
    await Promise.all([recording.save(), card.loadAudio()]);
    card.setState("idle");
  }
}

function newTitle() {
  const now = new Date();
  const local = new Date(now - 60_000 * now.getTimezoneOffset()).toISOString();
  return `Dictation ${local.slice(0, 16).replace("T", " ")}`;
}
