"""A model in Transformers, in float32 unless told otherwise, used as its model card shows."""

import warnings

import torch
import transformers
from setting import CORES, RATE

from sonant.catalog import SHORT_NAMES


class Peer:
    def __init__(self, name, dtype=torch.float32):
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "Using the model-agnostic default `max_length`")
        torch.set_num_threads(CORES)
        loader = {
            "parakeet": transformers.AutoModelForTDT,
            "whisper": transformers.AutoModelForSpeechSeq2Seq,
        }.get("whisper" if name.startswith("whisper") else name, transformers.AutoModelForCTC)
        self.processor = transformers.AutoProcessor.from_pretrained(SHORT_NAMES[name].hub_id)
        self.model = loader.from_pretrained(SHORT_NAMES[name].hub_id, dtype=dtype).eval()

    def log_probs(self, wave):
        with torch.inference_mode():
            return self.model(**self._inputs([wave])).logits[0].log_softmax(-1).numpy()

    def transcribe(self, waves, batch_size=1):
        batches = (waves[at : at + batch_size] for at in range(0, len(waves), batch_size))
        return [text for batch in batches for text in self._texts(self._inputs(batch))]

    @torch.inference_mode()
    def transcribe_long(self, wave, **options):
        """Whisper's sequential algorithm, with the times of segments and not of words."""
        whole = {"truncation": False, "return_attention_mask": True}
        tokens = self.model.generate(
            **self._inputs([wave], **whole), return_timestamps=True, **options
        )
        return self.processor.batch_decode(tokens, skip_special_tokens=True)[0]

    def _inputs(self, waves, **options):
        """One batch, padded to its longest clip or to Whisper's window."""
        padding = "max_length" if self.model.config.model_type == "whisper" else True
        inputs = self.processor(
            waves, sampling_rate=RATE, padding=padding, return_tensors="pt", **options
        )
        return inputs.to(self.model.dtype)

    @torch.inference_mode()
    def _texts(self, inputs):
        if self.model.config.model_type == "wav2vec2":
            return self.processor.batch_decode(self.model(**inputs).logits.argmax(-1))
        if self.model.config.model_type == "whisper":  # Or it encodes again to find the language.
            tokens = self.model.generate(encoder_outputs=self.model.model.encoder(**inputs))
            texts = self.processor.batch_decode(tokens, skip_special_tokens=True)
            return [text.strip() for text in texts]
        tokens = self.model.generate(**inputs, return_dict_in_generate=True).sequences
        return self.processor.batch_decode(tokens, skip_special_tokens=True)
