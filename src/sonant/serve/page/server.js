// Follows the server's state: the status line, the API key, the model's name and its languages.

import * as api from "./api.js";

const POLL_MS = 2000;
// The errors that stop being true when the server is ready again.
const STATUS = {
  unreachable: "The server cannot be reached.",
  starting: "The model is loading…",
  draining: "The server is shutting down.",
  invalid_api_key: "This server needs an API key.",
};

// It fires "change" when `isReady` does.
export const server = Object.assign(new EventTarget(), { isReady: false });
let checkNow = () => {};

export async function untilReady() {
  while (!server.isReady) {
    await new Promise((resolve) => server.addEventListener("change", resolve, { once: true }));
  }
}

export function showError(element, error) {
  const isPassing = error?.code in STATUS;
  element.textContent = error?.message ?? "";
  element.toggleAttribute("data-passing", isPassing);
  if (isPassing || error?.code === "lost") checkNow();
}

export async function followServer(ui) {
  let mustListModels = true;
  let keyError = null;

  function setStatus(text, isReady) {
    if (ui.status.textContent !== text) ui.status.textContent = text;
    document.body.classList.toggle("offline", !isReady);
    if (server.isReady === isReady) return;
    server.isReady = isReady;
    server.dispatchEvent(new Event("change"));
  }

  async function check() {
    try {
      const health = await api.checkHealth();
      if (mustListModels) {
        mustListModels = false;
        showModels(ui, await api.listModels());
        keyError = null;
      }
      if (keyError) throw keyError;
      ui.speechForm.hidden = !health.voice;
      ui.keyForm.hidden = true;
      for (const element of document.querySelectorAll("[data-passing]")) showError(element, null);
      setStatus("Ready.", true);
    } catch (error) {
      setStatus(STATUS[error.code] ?? error.message, false);
      if (error.code !== "invalid_api_key") mustListModels = true; // It may return with another model.
      else if (error !== keyError) askForKey((keyError = error));
    }
  }

  function askForKey({ code }) {
    if (ui.key.value) {
      ui.error.textContent = "That key is wrong.";
      ui.error.dataset.passing = code;
    }
    ui.keyForm.hidden = false;
    ui.key.select();
  }

  ui.keyForm.onsubmit = (event) => {
    event.preventDefault();
    api.setKey(ui.key.value.trim().replace(/[^!-~]/g, "?")); // A header holds nothing else.
    checkNow();
  };
  while (true) {
    const { promise: due, resolve } = Promise.withResolvers();
    checkNow = () => {
      mustListModels = true;
      resolve();
    };
    await check();
    setTimeout(resolve, POLL_MS);
    await due;
  }
}

function showModels(ui, [{ id, languages = [] }, voice]) {
  ui.model.textContent = id;
  ui.voice.textContent = voice?.id ?? "";
  const names = new Intl.DisplayNames(["en"], { type: "language" });
  const options = languages.map((code) => new Option(names.of(code), code));
  options.sort((one, other) => one.text.localeCompare(other.text, "en"));
  const chosen = ui.language.value;
  ui.language.replaceChildren(new Option("Server's default", ""), ...options);
  ui.language.value = languages.includes(chosen) ? chosen : "";
  ui.languageChoice.hidden = !languages.length;
}
