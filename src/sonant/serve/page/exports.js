// Copy and the downloads. Only subtitles need the server.

import * as api from "./api.js";
import { plainText, subtitlesRequest } from "./words.js";

// The words of a phrase that is still open count too.
const withPartial = ({ phrases, partial }) => [...phrases, { words: partial }];

export async function copy(data) {
  const text = plainText(withPartial(data));
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Outside localhost and HTTPS, only the older command exists.
  document.oncopy = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  const isCopied = document.execCommand("copy");
  document.oncopy = null;
  if (!isCopied) throw new Error("The browser did not let the page copy. Download the text instead.");
}

export async function download(data, format) {
  const phrases = withPartial(data);
  const content =
    format === "txt" ? `${plainText(phrases)}\n` : await api.subtitles(subtitlesRequest(format, { ...data, phrases }));
  const link = document.createElement("a");
  const stem = data.isDictation ? data.title.replace(":", ".") : data.title.replace(/(.)\.[^.]*$/, "$1");
  link.download = `${stem}.${format}`;
  // As plain text, a browser may add .txt to the name.
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
