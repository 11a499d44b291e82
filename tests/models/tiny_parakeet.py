"""Makes the tiny Parakeets in tests/store: `python tests/models/tiny_parakeet.py tests/store`.

Transformers saves them, with random weights that give a mix of tokens and blanks.
"""

import string
import sys
from pathlib import Path

import tokenizers
import torch
import transformers

LETTERS = [*string.ascii_lowercase, "'"]
PLAIN = ["<unk>", "▁", *LETTERS, *(f"▁{c}" for c in "abdehimnostw"), "he", "er", "in", "▁the"]
CAPITALS = [*"ABHIST", *(f"▁{c}" for c in "ABHIST")]
EUROPEAN = [*PLAIN, "<|predict_lang|>", "<pad>", *CAPITALS, *".,?-12éüдатα", "▁¡", "▁н"]
ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "subsampling_conv_channels": 4,
    "num_mel_bins": 16,
}


def balance(model, head):
    """Make every output vary around 0, so that no token always wins. Gives the last bias."""

    def standardize(layer, inputs, spread):
        outputs = layer(inputs)[0]
        gain = spread / outputs.std(0)
        layer.weight *= gain.reshape(-1, *[1] * (layer.weight.ndim - 1))
        layer.bias.copy_((layer.bias - outputs.mean(0)) * gain)
        return layer.bias

    features = torch.randn(1, 400, ENCODER["num_mel_bins"]).repeat_interleave(8, 1)
    hidden = model.encoder(features).last_hidden_state
    if head == "CTC":
        return standardize(model.ctc_head, hidden, 2)
    standardize(model.encoder_projector, hidden, 1)
    states = model.decoder.lstm(torch.randn(1, 400, 16))[0]
    standardize(model.decoder.decoder_projector, states, 1)
    inputs = model.encoder_projector(hidden) + model.decoder.decoder_projector(states)
    return standardize(model.joint.head, inputs.relu(), 2)


def save(head, folder):
    """The TDT is like parakeet-tdt-0.6b-v3, and the other two are like the English models."""
    is_v3, blank_token = head == "TDT", "<pad>" if head == "CTC" else "<blank>"
    tokens = [*(EUROPEAN if is_v3 else PLAIN + ["<pad>"] * (head == "RNNT")), blank_token]
    blank = len(tokens) - 1
    encoder = ENCODER | dict.fromkeys(
        ["attention_bias", "convolution_bias", "scale_input"], not is_v3
    )
    options = {"vocab_size": len(tokens), "pad_token_id": tokens.index("<pad>")}
    if head != "CTC":
        options |= {"blank_token_id": blank, "decoder_hidden_size": 16}
    config = getattr(transformers, f"Parakeet{head}Config")(encoder_config=encoder, **options)
    torch.manual_seed(0)
    model = getattr(transformers, f"ParakeetFor{head}")(config).eval()
    with torch.no_grad():
        for name, weight in model.state_dict().items():
            if name.endswith("running_var") or ("norm" in name and name.endswith("weight")):
                weight.uniform_(0.7, 1.3)
            elif weight.ndim == 1:
                weight.normal_(0, 0.1)
            elif weight.ndim:
                weight.normal_(0, 1 if "embedding" in name else 1.3 * weight[0].numel() ** -0.5)
        bias = balance(model, head)
        bias[[id for id, token in enumerate(tokens) if token[:1] == "<" and id != blank]] = -40
        bias[blank] += 5
    if head != "CTC":
        model.generation_config.decoder_start_token_id = blank
        durations = range(len(tokens), len(bias))
        model.generation_config.suppress_tokens = list(durations) or None
    model.save_pretrained(folder)

    merges = [("h", "e"), ("e", "r"), ("i", "n"), ("▁t", "he")]
    merges += [
        ("▁", token[1])
        for token in tokens
        if len(token) == 2 and token[0] == "▁" and token[1] in tokens
    ]
    ids = {token: id for id, token in enumerate(tokens)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    backend.add_special_tokens([blank_token])
    tokenizer = transformers.ParakeetTokenizer(
        tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>"
    )
    extractor = transformers.ParakeetFeatureExtractor(feature_size=ENCODER["num_mel_bins"])
    transformers.ParakeetProcessor(extractor, tokenizer, blank_token=blank_token).save_pretrained(
        folder
    )


if __name__ == "__main__":
    for head in ("CTC", "RNNT", "TDT"):
        save(head, Path(sys.argv[1], f"parakeet-{head.lower()}"))
