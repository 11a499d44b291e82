// The server's API. Addresses are relative, so that the page also works under a proxy's prefix.

const PATIENCE_MS = 10_000;

let key = "";

export function setKey(value) {
  key = value;
}

const failure = (message, code) => Object.assign(new Error(message), { code });
const unreachable = () => failure("The server cannot be reached. Is it running?", "unreachable");
const lost = () => failure("The connection to the server was lost.", "lost");
const fetchHealth = () => fetch("health", { signal: AbortSignal.timeout(PATIENCE_MS) });

async function checked(response) {
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw failure(error?.message ?? `The server answered with status ${response.status}.`, error?.code);
}

async function call(path, options = {}) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(async (error) => {
    if (error.name === "AbortError") throw error;
    // A browser gives the same error for a server that is down and for a file that it cannot read.
    if (!(await fetchHealth().catch(() => null))) throw unreachable();
    const hint = options.body instanceof FormData ? " The file may be unreadable, or too large." : "";
    throw failure(`The server is running, but the request broke off.${hint}`);
  });
  return checked(response);
}

function postForm(path, fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value) body.set(name, value);
  return call(path, { method: "POST", body, signal });
}

export async function checkHealth() {
  const response = await fetchHealth().catch(() => Promise.reject(unreachable()));
  return (await checked(response)).json();
}

// The recogniser, and then the voice if there is one.
export async function listModels() {
  return (await (await call("v1/models", { signal: AbortSignal.timeout(PATIENCE_MS) })).json()).data;
}

// Hands on each segment as it is known, and resolves with the whole result.
export async function transcribe(file, { language, signal, onDelta }) {
  const response = await postForm("v1/audio/transcriptions", { file, language, stream: "true" }, signal);
  for await (const event of serverSentEvents(response)) {
    if (event.type === "transcript.text.delta") onDelta(event);
    if (event.type === "transcript.text.done") return event;
    if (event.type === "error") throw failure(event.error.message, event.error.code);
  }
  throw lost();
}

async function* serverSentEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  while (true) {
    const { done, value } = await reader.read().catch(() => Promise.reject(lost()));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

// The audio as the model read it. A browser seeks some formats inexactly, and cannot play others.
export async function playback(file, signal) {
  const response = await postForm("v1/audio/playback", { file }, signal);
  return response.blob().catch(() => Promise.reject(lost()));
}

export async function subtitles(request) {
  return (await call("v1/subtitles", { method: "POST", body: JSON.stringify(request) })).blob();
}

// WAV, since every browser plays it. `dropped` lists the characters that the voice left out.
export async function speak(input, speed, signal) {
  const body = JSON.stringify({ input, speed, response_format: "wav" });
  const response = await call("v1/audio/speech", { method: "POST", body, signal });
  const dropped = [...decodeURIComponent(response.headers.get("Sonant-Unknown-Characters") ?? "")];
  return { audio: await response.blob(), dropped, cut: response.headers.get("Sonant-Stopped") === "false" };
}

// Resolves once the server is ready for samples. `closed` then gives null, or why the stream failed.
export function openStream({ sampleRate, language, onEvent }) {
  const url = new URL(`v1/stream?sample_rate=${sampleRate}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  if (language) url.searchParams.set("language", language);
  const encoded = btoa(key).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  const socket = new WebSocket(url, key ? ["sonant", `bearer.${encoded}`] : ["sonant"]);
  const send = (data) => socket.readyState === WebSocket.OPEN && socket.send(data);
  const [ready, closed] = [Promise.withResolvers(), Promise.withResolvers()];
  let cause = failure("The server did not open a stream.");

  // It does not wait for the close event, which a dead connection withholds for minutes.
  function abandon(error) {
    socket.onmessage = null;
    socket.close();
    closed.resolve(error);
  }

  const timer = setTimeout(() => abandon(cause), PATIENCE_MS);
  socket.onclose = ({ code }) => closed.resolve(code === 1000 ? null : cause);
  socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    if (event.type === "ready") {
      clearTimeout(timer);
      cause = lost();
      ready.resolve({ send, end: () => send('{"type":"end"}'), abandon, closed: closed.promise });
    } else if (event.type === "error") cause = failure(event.error.message, event.error.code);
    else if (event.type === "partial" || event.type === "final") onEvent(event);
  };
  closed.promise.then(() => ready.reject(cause));
  return ready.promise;
}
