// The controls: one recording at a time, from a file or from the microphone.

import * as api from "./api.js";
import { openMicrophone } from "./microphone.js";
import { setUpSpeech } from "./speech.js";
import { Transcript, clock } from "./transcript.js";

const camelCase = (id) => id.replace(/-(.)/g, (_, letter) => letter.toUpperCase());
const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [camelCase(each.id), each]));
const transcript = new Transcript(ui);
// "offline", "idle", "uploading", "recording", or "busy" on the way into and out of a recording.
let state = "offline";
// `finished` has the duration and, of a file, the segments, by which subtitles keep channels apart.
let upload, stopRecording, finished;

function setState(next, status) {
  state = next;
  const isRecording = state === "recording";
  if (status !== undefined) ui.status.textContent = status;
  document.body.classList.toggle("recording", isRecording);
  ui.record.textContent = isRecording ? "Stop the microphone" : "Start the microphone";
  // It stays enabled while busy, or it would lose the keyboard's focus.
  ui.record.disabled = state === "offline";
  ui.choose.disabled = !isFree();
  ui.srt.disabled = ui.vtt.disabled = state !== "idle" || !transcript.words.length;
  [ui.level.hidden, ui.recordHint.hidden] = [!isRecording, isRecording];
}

function isFree() {
  return state === "idle" || state === "uploading";
}

function showError(error) {
  ui.error.textContent = error.message;
  if (error.code === "invalid_api_key") ui.keyForm.hidden = false;
}

function begin(title) {
  upload?.abort();
  transcript.clear();
  ui.title.textContent = title;
  ui.error.textContent = "";
}

function finish(audio, seconds, segments) {
  const count = transcript.words.length;
  const words = `${count.toLocaleString("en")} ${count === 1 ? "word" : "words"}`;
  finished = { duration: seconds, segments };
  transcript.setAudio(audio);
  setState("idle", count ? `${words} in ${clock(seconds)}. Click a word to hear it.` : "No speech was recognised.");
}

async function connect() {
  try {
    const { voice } = await api.checkHealth();
    [ui.model.textContent, ui.voice.textContent = ""] = await api.modelNames();
    ui.speechForm.hidden = !voice;
    ui.keyForm.hidden = true;
    ui.error.textContent = "";
    if (state === "offline") setState("idle", "Ready.");
  } catch (error) {
    if (error.code !== "invalid_api_key") {
      ui.status.textContent = error.code === "starting" ? "The model is loading…" : error.message;
      setTimeout(connect, 1000);
      return;
    }
    if (ui.key.value) ui.error.textContent = "That key is wrong.";
    ui.status.textContent = "This server needs an API key.";
    ui.keyForm.hidden = false;
    ui.key.select();
  }
}

async function transcribeFile(file) {
  if (!file || !isFree()) return;
  begin(file.name);
  setState("uploading", "Transcribing…");
  const { signal } = (upload = new AbortController());
  try {
    const { words, segments, duration: seconds, warnings = [] } = await api.transcribe(file, signal);
    for (const { text } of segments) {
      const next = transcript.words.length;
      transcript.addPhrase(text, words.slice(next, next + text.length));
    }
    ui.error.textContent = warnings.join(" ");
    finish(file, seconds, segments);
  } catch (error) {
    if (signal.aborted) return;
    showError(error);
    setState("idle", "Nothing was transcribed.");
  }
}

async function record() {
  upload?.abort();
  setState("busy", "Opening the microphone…");
  let microphone;
  try {
    microphone = await openMicrophone();
    const stream = await api.openStream(microphone.sampleRate, (event) => transcript.show(event));
    begin("Microphone");
    stopRecording = async () => {
      if (state !== "recording") return;
      setState("busy", "Finishing…");
      await microphone.flush();
      stream.end();
    };
    const onSamples = (samples) => {
      stream.send(samples);
      const peak = samples.reduce((most, sample) => Math.max(most, Math.abs(sample)), 1);
      ui.level.value = 20 * Math.log10(peak / 32768);
    };
    await microphone.start(onSamples, stopRecording).catch((error) => {
      stream.end();
      throw error;
    });
    setState("recording", "Listening…");
    const failure = await stream.closed;
    if (failure) showError(failure);
    const { blob, duration: seconds } = microphone.recording();
    finish(blob, seconds);
  } catch (error) {
    showError(error);
    setState("idle", "Nothing was recorded.");
  } finally {
    microphone?.close();
  }
}

async function download(format) {
  const link = document.createElement("a");
  link.download = `${ui.title.textContent.replace(/(.)\.[^.]*$/, "$1")}.${format}`;
  const blob = await api.subtitles(format, transcript.words, finished);
  // As plain text, a browser may add .txt to the name.
  link.href = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

ui.record.onclick = () => (isFree() ? record() : stopRecording?.());
ui.choose.onclick = () => ui.file.click();
ui.file.onchange = () => {
  transcribeFile(ui.file.files[0]);
  ui.file.value = ""; // So that choosing the same file again is a change.
};
for (const format of ["srt", "vtt"]) ui[format].onclick = () => download(format).catch(showError);
ui.player.onerror = () => {
  ui.player.hidden = true;
  ui.status.textContent = "This browser cannot play the file, so its words cannot be heard here.";
};
ui.keyForm.onsubmit = (event) => {
  event.preventDefault();
  api.setKey(ui.key.value.trim().replace(/[^!-~]/g, "?")); // A header holds nothing else.
  connect();
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", isFree());
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  transcribeFile(event.dataTransfer.files[0]);
};

setUpSpeech(ui, () => (ui.keyForm.hidden = false));
connect();
