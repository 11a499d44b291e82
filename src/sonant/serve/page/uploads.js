// Transcribes files, one after another, and then fetches the audio of each for playback.

import * as api from "./api.js";
import { server, untilReady } from "./server.js";
import { clock, phrasesOf, wordsOf } from "./words.js";

let queue = Promise.resolve();

export function enqueue(card, file, getLanguage) {
  const [language, request] = [getLanguage(), new AbortController()];
  const { signal } = request;
  card.onRetry = () => enqueue(card, file, getLanguage);
  card.onCancel = () => {
    request.abort();
    if (card.state === "waiting") card.setState("idle", "Cancelled.");
  };
  card.showError(null);
  card.setState("waiting", server.isReady ? "Waiting for its turn…" : "Waiting for the server…");
  queue = queue.then(async () => {
    await untilReady();
    if (!signal.aborted) await transcribe(card, file, { language, signal });
  });
}

async function transcribe(card, file, { language, signal }) {
  const { recording, transcript } = card;
  const { data } = recording;

  function onDelta({ delta, words, end, duration }) {
    const own = wordsOf(data.phrases.length ? delta : ` ${delta.trimStart()}`, words);
    if (own.length) data.phrases.push({ words: own });
    data.duration = Math.max(data.duration, end);
    recording.saveSoon();
    // A file may state no length, or a wrong one.
    const isKnown = duration >= data.duration && duration > 0;
    const status = `Transcribing… ${clock(data.duration)}${isKnown ? ` of ${clock(duration)}` : ""}`;
    const { top, bottom } = card.element.getBoundingClientRect();
    card.setState("transcribing", status, isKnown ? data.duration / duration : null);
    transcript.extend(data.phrases);
    // The page follows a growing card, unless that would move another that is being read.
    const wasInView = top >= 0 && bottom <= innerHeight + 1;
    if (wasInView && !card.element.previousElementSibling) card.element.scrollIntoView({ block: "nearest" });
  }

  card.setState("transcribing", "Transcribing…");
  try {
    const result = await api.transcribe(file, { language, signal, onDelta });
    const warnings = result.warnings?.join(" ");
    Object.assign(data, { phrases: phrasesOf(result), duration: result.duration, warnings, isComplete: true });
    transcript.replace(data.phrases);
  } catch (error) {
    if (!signal.aborted) card.showError(error);
  }
  recording.save();
  if (data.phrases.length) fetchAudio(card, file);
  else card.setState("idle", signal.aborted ? "Cancelled." : undefined);
}

async function fetchAudio(card, file) {
  const request = new AbortController();
  card.onCancel = () => request.abort();
  card.onRetry = () => {
    card.showError(null);
    fetchAudio(card, file);
  };
  card.ui.retry.textContent = "Load the audio";
  card.setState("converting", "Preparing the audio for playback…");
  try {
    card.recording.parts.push({ blob: await api.playback(file, request.signal) });
    card.onRetry = null;
    await Promise.all([card.recording.save(), card.loadAudio()]);
  } catch (error) {
    if (!request.signal.aborted) card.showError(error);
  }
  card.setState("idle");
}
