// A file or a dictation: its words and its audio, which it keeps stored.

import * as store from "./store.js";

const SAVE_MS = 1000;

// It fires "change" when `error` does. `unsaved` has those with changes that a reload would lose.
export const storage = Object.assign(new EventTarget(), { error: null, unsaved: new Set() });

export function reportStorage(error) {
  storage.error = error;
  storage.dispatchEvent(new Event("change"));
}

export class Recording {
  #numSavedParts;
  #version = 0;
  #timer = null;
  #isRemoved = false;
  #claim;

  // `phrases` are {words, channel}, and `partial` has the words of a phrase that is still open.
  // `parts` are a file's one {blob}, or a dictation's {blob, rate} of 16-bit samples.
  constructor(data, parts, claim) {
    Object.assign(this, { data, parts });
    [this.#numSavedParts, this.#claim] = [parts.length, claim];
  }

  // Those with a higher `order` are listed first.
  static create({ title, isDictation = false, order = Date.now() }) {
    const id = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const data = { id, title, isDictation, order, phrases: [], partial: [], duration: 0, isComplete: false };
    return new Recording(data, [], store.claim(id).catch(reportStorage));
  }

  // Waits while another tab has it, and gives null if that tab removes it.
  static async restore(id) {
    const release = await store.claim(id);
    const [data, parts] = await store.load(id);
    if (!data) return release() ?? null;
    const recording = new Recording(data, parts, release);
    recording.keepPartial();
    return recording;
  }

  get isEmpty() {
    return !this.data.phrases.length && !this.parts.length;
  }

  // For a stream that broke off, whose last phrase will get no final.
  keepPartial() {
    if (this.data.partial.length) this.data.phrases.push({ words: this.data.partial });
    this.data.partial = [];
  }

  saveSoon() {
    this.#version++;
    storage.unsaved.add(this);
    this.#timer ??= setTimeout(() => this.save(), SAVE_MS);
  }

  async save() {
    clearTimeout(this.#timer);
    this.#timer = null;
    if (this.#isRemoved || this.isEmpty) return void storage.unsaved.delete(this);
    const [version, numParts] = [++this.#version, this.parts.length];
    storage.unsaved.add(this);
    try {
      await store.save(this.data, this.parts, this.#numSavedParts);
      this.#numSavedParts = numParts;
      if (version === this.#version) this.#settle();
    } catch (error) {
      reportStorage(error);
    }
  }

  async remove() {
    this.#isRemoved = true;
    this.#settle();
    await store.remove(this.data.id).catch(reportStorage);
    (await this.#claim)?.();
  }

  #settle() {
    storage.unsaved.delete(this);
    if (storage.error && !storage.unsaved.size) reportStorage(null);
  }
}
