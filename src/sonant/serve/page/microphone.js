// The microphone as blocks of 16-bit samples, which are also kept so that they can be played.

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
  const blocks = [];
  let capture, flushed;

  function close() {
    for (const track of media.getTracks()) track.stop();
    context.close();
  }

  async function start(onSamples, onUnplugged) {
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    const mono = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    capture = new AudioWorkletNode(context, "capture", mono);
    flushed = new Promise((resolve) => {
      capture.port.onmessage = ({ data }) => {
        if (data === null) return resolve();
        blocks.push(data);
        onSamples(data);
      };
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

  function recording() {
    const count = blocks.reduce((sum, block) => sum + block.length, 0);
    const blob = new Blob([wavHeader(count, context.sampleRate), ...blocks], { type: "audio/wav" });
    return { blob, duration: count / context.sampleRate };
  }

  return { sampleRate: context.sampleRate, start, flush, close, recording };
}

function wavHeader(count, rate) {
  const words = (...values) => Uint32Array.from(values);
  const halves = (...values) => Uint16Array.from(values);
  return new Blob([
    "RIFF", words(36 + 2 * count), "WAVEfmt ", words(16), halves(1, 1), words(rate, 2 * rate),
    halves(2, 16), "data", words(2 * count),
  ]);
}
