// The controls: one recording at a time, from a file or from the microphone.

import * as api from "./api.js";
import { openMicrophone } from "./microphone.js";
import { setUpSpeaking } from "./speaking.js";
import { Transcript, clock } from "./transcript.js";

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [each.id, each]));
const transcript = new Transcript(ui);
// "offline", "idle", "uploading", "recording", or "busy" on the way into and out of a recording.
let state = "offline";
// `finished` has the duration and, of a file, the segments, by which subtitles keep channels apart.
let upload, stopRecording, finished;

function enter(next, status) {
  state = next;
  const isRecording = state === "recording";
  if (status !== undefined) ui.status.textContent = status;
  document.body.classList.toggle("recording", isRecording);
  ui.record.textContent = isRecording ? "Stop the microphone" : "Start the microphone";
  // It stays enabled while busy, or it would lose the keyboard's focus.
  ui.record.disabled = state === "offline";
  ui.choose.disabled = !isFree();
  ui.srt.disabled = ui.vtt.disabled = state !== "idle" || !transcript.words.length;
  [ui.level.hidden, ui["record-hint"].hidden] = [!isRecording, isRecording];
}

function isFree() {
  return state === "idle" || state === "uploading";
}

function complain(error) {
  ui.error.textContent = error.message;
  if (error.code === "invalid_api_key") ui.unlock.hidden = false;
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
  enter("idle", count ? `${words} in ${clock(seconds)}. Click a word to hear it.` : "No speech was heard.");
}

async function connect() {
  try {
    const { voice } = await api.checkHealth();
    [ui.model.textContent, ui.voice.textContent = ""] = await api.modelNames();
    ui.speaking.hidden = !voice;
    ui.unlock.hidden = true;
    ui.error.textContent = "";
    if (state === "offline") enter("idle", "Ready.");
  } catch (error) {
    if (error.code !== "invalid_api_key") {
      ui.status.textContent = error.code === "starting" ? "The model is loading…" : error.message;
      setTimeout(connect, 1000);
      return;
    }
    if (ui.key.value) ui.error.textContent = "That key is wrong.";
    ui.status.textContent = "This server needs an API key.";
    ui.unlock.hidden = false;
    ui.key.select();
  }
}

async function transcribeFile(file) {
  if (!file || !isFree()) return;
  begin(file.name);
  enter("uploading", "Transcribing…");
  const { signal } = (upload = new AbortController());
  try {
    const { words, segments, duration: seconds, warnings = [] } = await api.transcribe(file, signal);
    let next = 0;
    for (const { text } of segments) {
      transcript.addPhrase(words.slice(next, (next += text.split(" ").length)));
    }
    ui.error.textContent = warnings.join(" ");
    finish(file, seconds, segments);
  } catch (error) {
    if (signal.aborted) return;
    complain(error);
    enter("idle", "Nothing was transcribed.");
  }
}

async function record() {
  upload?.abort();
  enter("busy", "Opening the microphone…");
  let microphone;
  try {
    microphone = await openMicrophone();
    const stream = await api.openStream(microphone.sampleRate, (event) => transcript.show(event));
    begin("Microphone");
    stopRecording = async () => {
      if (state !== "recording") return;
      enter("busy", "Finishing…");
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
    enter("recording", "Listening…");
    const failure = await stream.closed;
    if (failure) complain(failure);
    const { blob, duration: seconds } = microphone.recording();
    finish(blob, seconds);
  } catch (error) {
    complain(error);
    enter("idle", "Nothing was recorded.");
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
for (const format of ["srt", "vtt"]) ui[format].onclick = () => download(format).catch(complain);
ui.player.onerror = () => {
  ui.player.hidden = true;
  ui.status.textContent = "This browser cannot play the file, so its words cannot be heard here.";
};
ui.unlock.onsubmit = (event) => {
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

setUpSpeaking(ui, () => (ui.unlock.hidden = false));
connect();
