// The server's API. Addresses are relative, so that the page also works under a proxy's prefix.

let key = "";

export function setKey(value) {
  key = value;
}

async function call(path, options = {}) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached. Is it running?");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  const message = error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { code: error?.code });
}

export const checkHealth = async () => (await call("health")).json();

// The recogniser's, and then the voice's if there is one.
export async function modelNames() {
  return (await (await call("v1/models")).json()).data.map(({ id }) => id);
}

export async function transcribe(file, signal) {
  const body = new FormData();
  body.set("file", file);
  body.set("response_format", "verbose_json");
  return (await call("v1/audio/transcriptions", { method: "POST", body, signal })).json();
}

export async function subtitles(format, words, { duration, segments }) {
  const body = JSON.stringify({ format, words, duration, segments });
  return (await call("v1/subtitles", { method: "POST", body })).blob();
}

// WAV, since every browser plays it. `dropped` lists the characters that the voice left out.
export async function speak(input, speed, signal) {
  const body = JSON.stringify({ input, speed, response_format: "wav" });
  const response = await call("v1/audio/speech", { method: "POST", body, signal });
  const dropped = [...decodeURIComponent(response.headers.get("Sonant-Unknown-Characters") ?? "")];
  return { audio: await response.blob(), dropped, cut: response.headers.get("Sonant-Stopped") === "false" };
}

// Resolves once the server is ready for samples. `closed` then gives null, or why the stream failed.
export function openStream(sampleRate, onEvent) {
  const url = new URL(`v1/stream?sample_rate=${sampleRate}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  const encoded = btoa(key).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const socket = new WebSocket(url, key ? ["sonant", `bearer.${encoded}`] : ["sonant"]);
  const send = (data) => socket.readyState === WebSocket.OPEN && socket.send(data);
  let cause = "The connection to the server was lost.";
  const closed = new Promise((resolve) => {
    socket.onclose = ({ code }) => resolve(code === 1000 ? null : new Error(cause));
  });
  return new Promise((resolve, reject) => {
    closed.then(reject);
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "ready") resolve({ send, end: () => send('{"type":"end"}'), closed });
      else if (event.type === "error") cause = event.error.message;
      else onEvent(event);
    };
  });
}
