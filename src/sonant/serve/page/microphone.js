// The microphone as blocks of 16-bit samples.

const CAUSES = {
  NotAllowedError: "The microphone is blocked. Allow it in the browser's settings for this page.",
  NotFoundError: "No microphone was found. Connect one, or choose a file.",
  NotReadableError: "The microphone cannot be opened. Close any other program that uses it.",
};

export async function openMicrophone() {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers give the microphone only to pages on localhost or HTTPS.");
  }
  // These two filters are made for calls, and remove sounds that a recogniser needs.
  const audio = { echoCancellation: false, noiseSuppression: false };
  const media = await navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(CAUSES[error.name] ?? error.message);
  });
  // At the device's own rate, since Firefox connects a microphone at no other.
  const context = new AudioContext();
  let capture, flushed;
  let isClosed = false;

  function close() {
    if (capture) capture.port.onmessage = null;
    for (const track of media.getTracks()) track.stop();
    if (!isClosed) context.close();
    isClosed = true;
  }

  async function start(onSamples, onUnplugged) {
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    capture = new AudioWorkletNode(context, "capture", mono);
    flushed = new Promise((resolve) => {
      capture.port.onmessage = ({ data }) => (data === null ? resolve() : onSamples(data));
    });
    media.getTracks()[0].onended = onUnplugged;
    context.createMediaStreamSource(media).connect(capture);
    await context.resume();
  }

  // Resolves once the last samples have been handed on.
  function flush() {
    capture.port.postMessage("stop");
    return flushed;
  }

  return { sampleRate: context.sampleRate, start, flush, close };
}
