"""The default model in Transformers, used as its model card shows."""

import soundfile
import torch
import transformers

from sonant.defaults import DEFAULT_MODEL


class Peer:
    def __init__(self, dtype=torch.float32):
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.processor = transformers.Wav2Vec2Processor.from_pretrained(DEFAULT_MODEL)
        self.model = transformers.Wav2Vec2ForCTC.from_pretrained(DEFAULT_MODEL).to(dtype).eval()

    def logits(self, paths):
        """One batch, padded to its longest clip."""
        waves = [soundfile.read(path, dtype="float32")[0] for path in paths]
        inputs = self.processor(waves, sampling_rate=16_000, padding=True, return_tensors="pt")
        with torch.inference_mode():
            return self.model(inputs.input_values.to(self.model.dtype)).logits

    def log_probs(self, path):
        return self.logits([path])[0].log_softmax(-1).numpy()

    def transcribe(self, paths, batch_size=1):
        batches = (paths[at : at + batch_size] for at in range(0, len(paths), batch_size))
        tokens = (self.logits(batch).argmax(-1) for batch in batches)
        return [text for batch in tokens for text in self.processor.batch_decode(batch)]
