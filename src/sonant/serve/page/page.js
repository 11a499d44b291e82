// Wires the page together: the microphone, chosen and dropped files, and stored recordings.

import { Card, cards } from "./card.js";
import { Dictation } from "./dictation.js";
import { Recording, reportStorage, storage } from "./recording.js";
import { followServer, showError } from "./server.js";
import { setUpSpeech } from "./speech.js";
import * as store from "./store.js";
import { enqueue } from "./uploads.js";

// A reloaded page may wait a moment for its own earlier self to let go of the recordings.
const OTHER_TAB_MS = 1000;

const camelCase = (id) => id.replace(/-(.)/g, (_, letter) => letter.toUpperCase());
const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((each) => [camelCase(each.id), each]));
const dictation = new Dictation(ui, addCard);

function addCard(recording) {
  const onDictate = (event, card) => dictation.press(event, card);
  const card = new Card(recording, { list: ui.recordings, template: ui.card, onDictate });
  dictation.render();
  return card;
}

function addFiles(files) {
  showError(ui.error, null);
  const now = Date.now();
  const added = files.map((file, index) => {
    const card = addCard(Recording.create({ title: file.name, order: now - index / files.length }));
    enqueue(card, file, () => ui.language.value);
    return card;
  });
  if (!document.body.classList.contains("recording")) added[0]?.element.scrollIntoView({ block: "nearest" });
}

function addDropped(items) {
  const [files, folders] = [[], []];
  for (const item of items) {
    if (item.kind === "file") (item.webkitGetAsEntry()?.isDirectory ? folders : files).push(item.getAsFile());
  }
  addFiles(files);
  if (!folders.length) return;
  const names = new Intl.ListFormat("en").format(folders.map(({ name }) => `"${name}"`));
  const cause = folders.length === 1 ? "is a folder. Open it" : "are folders. Open them";
  showError(ui.error, new Error(`${names} ${cause}, and drop the files.`));
}

async function restoreRecordings() {
  const restoring = (await store.listIds()).map(async (id) => {
    const recording = await Recording.restore(id);
    if (!recording) return;
    const card = addCard(recording);
    await card.loadAudio();
    if (card.state === "idle") card.setState("idle");
  });
  const timer = setTimeout(() => (ui.elsewhere.hidden = false), OTHER_TAB_MS);
  await Promise.all(restoring).finally(() => {
    clearTimeout(timer);
    ui.elsewhere.hidden = true;
  });
}

ui.record.onclick = (event) => dictation.press(event);
ui.choose.onclick = () => ui.file.click();
ui.file.onchange = () => {
  addFiles([...ui.file.files]);
  ui.file.value = ""; // So that choosing the same file again is a change.
};
const hasFiles = (event) => event.dataTransfer.types.includes("Files");
document.ondragover = (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  document.body.classList.remove("dragging");
  addDropped(event.dataTransfer.items);
};
storage.addEventListener("change", () => {
  const advice = "Download what you need before you leave this page.";
  const text = storage.error ? `The browser's storage failed (${storage.error.name}). ${advice}` : "";
  if (ui.storageError.textContent !== text) ui.storageError.textContent = text;
});
window.onbeforeunload = (event) => {
  if (storage.unsaved.size || [...cards].some(({ state }) => state !== "idle")) event.preventDefault();
  for (const recording of storage.unsaved) recording.save();
};

setUpSpeech(ui);
followServer(ui);
restoreRecordings().catch(reportStorage);
