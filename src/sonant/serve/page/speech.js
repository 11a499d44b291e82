// The text box: it asks the server for speech, and plays it.

import * as api from "./api.js";
import { showError } from "./server.js";

// A character that has no shape of its own would look like a gap in the list.
function visible(character) {
  if (!/[\p{C}\p{M}\p{Z}]/u.test(character)) return character;
  return `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}

export function setUpSpeech(ui) {
  const { speechForm: form, text, speed, speech: player, speechStatus, speechError, unknown } = ui;
  let request;

  function clear() {
    request?.abort();
    URL.revokeObjectURL(player.src);
    player.removeAttribute("src");
    player.load();
    player.hidden = ui.save.hidden = true;
    speechStatus.textContent = unknown.textContent = speechError.textContent = "";
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    clear();
    speechStatus.textContent = "Making speech…";
    const { signal } = (request = new AbortController());
    try {
      const { audio, dropped, cut } = await api.speak(text.value, Number(speed.value), signal);
      if (dropped.length) {
        unknown.textContent = `Left out, since the voice cannot say them: ${dropped.map(visible).join(" ")}`;
      }
      player.src = ui.save.href = URL.createObjectURL(audio);
      player.hidden = ui.save.hidden = false;
      speechStatus.textContent = cut ? "The voice did not stop by itself, and was cut off." : "";
      player.play().catch(() => {}); // A browser may want a fresh click, which the player takes.
    } catch (error) {
      if (signal.aborted) return;
      speechStatus.textContent = "";
      showError(speechError, error);
    }
  };
  text.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
}
