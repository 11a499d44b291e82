// A dictation's parts as one WAV file.

// It may have been continued at another sample rate. Those stretches are resampled to the first.
export async function joinParts(parts) {
  const stretches = [];
  for (const { blob, rate } of parts) {
    if (stretches.at(-1)?.rate !== rate) stretches.push({ rate, blobs: [] });
    stretches.at(-1).blobs.push(blob);
  }
  const target = parts[0].rate;
  const samples = stretches.map(({ rate, blobs }) =>
    rate === target ? new Blob(blobs) : resample(wav(new Blob(blobs), rate), target),
  );
  return wav(new Blob(await Promise.all(samples)), target);
}

async function resample(file, rate) {
  const decoded = await new OfflineAudioContext(1, 1, rate).decodeAudioData(await file.arrayBuffer());
  const floats = decoded.getChannelData(0);
  return new Int16Array(floats.map((sample) => Math.max(-32768, Math.min(32767, Math.round(sample * 32768)))));
}

function wav(samples, rate) {
  const words = (...values) => Uint32Array.from(values);
  const halves = (...values) => Uint16Array.from(values);
  const header = [
    "RIFF", words(36 + samples.size), "WAVEfmt ", words(16), halves(1, 1), words(rate, 2 * rate),
    halves(2, 16), "data", words(samples.size),
  ];
  return new Blob([...header, samples], { type: "audio/wav" });
}
