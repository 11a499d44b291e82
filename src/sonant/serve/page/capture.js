// On the audio thread: posts the microphone as 16-bit samples, 50 ms at a time.

class Capture extends AudioWorkletProcessor {
  block = new Int16Array(Math.round(sampleRate / 20));
  count = 0;
  isStopped = false;

  constructor() {
    super();
    this.port.onmessage = () => {
      this.isStopped = true;
      this.flush();
      this.port.postMessage(null);
    };
  }

  flush() {
    this.port.postMessage(this.block.slice(0, this.count));
    this.count = 0;
  }

  process([[samples = []]]) {
    if (this.isStopped) return false;
    for (const sample of samples) {
      this.block[this.count++] = Math.max(-32768, Math.min(32767, Math.round(sample * 32768)));
      if (this.count === this.block.length) this.flush();
    }
    return true;
  }
}

registerProcessor("capture", Capture);
