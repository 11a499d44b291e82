from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from sonant.recognition.encoder import Encoder
from sonant.store import load_model

STORED = Path(__file__).parents[1] / "store"


def sounds(length):
    """Tones that change every 100 ms, in faint noise."""
    rng = np.random.default_rng(length)
    hertz = np.repeat(rng.uniform(100, 4000, length // 1600 + 1), 1600)[:length]
    tones = 0.3 * np.sin(2 * np.pi * np.cumsum(hertz) / 16_000)
    return (tones + rng.normal(0, 0.01, length)).astype(np.float32)


def their_frames(folder, head, wave):
    model = getattr(transformers, f"ParakeetFor{head}").from_pretrained(folder)
    inputs = transformers.ParakeetFeatureExtractor.from_pretrained(folder)(
        wave, sampling_rate=16_000, return_tensors="pt"
    )
    with torch.no_grad():
        encoded = model.encoder(**inputs)
        hidden = encoded.last_hidden_state[:, : encoded.attention_mask.sum()]
        frames = (
            model.ctc_head(hidden).log_softmax(-1)
            if head == "CTC"
            else model.encoder_projector(hidden)
        )
    return frames[0].numpy()


@pytest.mark.parametrize("head", ["CTC", "TDT"])
def test_a_batch_equals_transformers_on_each_clip_alone(head):
    folder = STORED / f"parakeet-{head.lower()}"
    waves = [sounds(length) for length in (330, 1280, 12_799, 12_960, 40_000)]
    encoder = Encoder(load_model(folder).network, 20, "float32")
    for wave, actual in zip(waves, encoder(waves), strict=True):
        np.testing.assert_allclose(actual, their_frames(folder, head, wave), atol=3e-4)
