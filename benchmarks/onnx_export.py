"""Exports a model from Transformers to the ONNX files that the peers read, in float32 and int8.

Parakeet gets the file names, inputs and outputs of NeMo's export, which onnx-asr expects.
"""

import json
import tempfile
import warnings
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from peer import Peer
from setting import RATE, has_instructions


class Pointwise(torch.nn.Module):
    """A 1x1 convolution as a matmul. ONNX Runtime's int8 convolutions are slower than float32."""

    def __init__(self, convolution):
        super().__init__()
        self.weight = torch.nn.Parameter(convolution.weight[..., 0].T.contiguous())

    def forward(self, x):
        return (x.transpose(1, 2) @ self.weight).transpose(1, 2)


class Encoder(torch.nn.Module):
    """Takes one clip, so it spends nothing on masks."""

    def __init__(self, model):
        super().__init__()
        self.encoder, self.projector = model.encoder, model.encoder_projector
        self.encoder.set_attn_implementation("eager")
        for layer in self.encoder.layers:
            layer.conv.pointwise_conv1 = Pointwise(layer.conv.pointwise_conv1)
            layer.conv.pointwise_conv2 = Pointwise(layer.conv.pointwise_conv2)

    def forward(self, features, length):
        hidden = self.encoder(features[:, :, : length[0]].transpose(1, 2)).last_hidden_state
        return self.projector(hidden).transpose(1, 2), (length + 7) // 8


class DecoderJoint(torch.nn.Module):
    """One step of the prediction network and the joint."""

    def __init__(self, model):
        super().__init__()
        self.decoder, self.joint = model.decoder, model.joint

    def forward(self, frame, token, num_tokens, hidden, cell):
        output, state = self.decoder.lstm(self.decoder.embedding(token), (hidden, cell))
        logits = self.joint(self.decoder.decoder_projector(output), frame.transpose(1, 2))
        return logits, num_tokens + 0, *state


def write(module, path, inputs, outputs, dynamic_axes=None):
    """Writes `path`, with its weights in a second file, and its int8 twin."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        traced = str(Path(scratch) / path.name)  # Past 2 GB, each tensor gets a file of its own.
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                traced,
                input_names=list(inputs),
                output_names=outputs,
                dynamic_axes=dynamic_axes,
                dynamo=False,
            )
        onnx.save(onnx.load(traced), path, save_as_external_data=True, location=f"{path.name}.data")
    quantize_dynamic(
        path,
        path.with_suffix(".int8.onnx"),
        op_types_to_quantize=["MatMul", "LSTM"],
        weight_type=QuantType.QInt8,
        per_channel=True,
        reduce_range=not has_instructions("vnni"),  # Or else its sums saturate.
    )


def parakeet(peer, folder):
    config = peer.model.config
    bins, size = config.encoder_config.num_mel_bins, config.decoder_hidden_size
    tokens = peer.processor.tokenizer.convert_ids_to_tokens(range(config.blank_token_id))
    lines = (f"{token} {id}\n" for id, token in enumerate([*tokens, "<blk>"]))
    (folder / "vocab.txt").write_text("".join(lines), encoding="utf-8")
    (folder / "config.json").write_text(json.dumps({"features_size": bins}))
    step = {
        "encoder_outputs": torch.zeros(1, size, 1),
        "targets": torch.tensor([[config.blank_token_id]]),
        "target_length": torch.tensor([1]),
        "input_states_1": torch.zeros(config.num_decoder_layers, 1, size),
        "input_states_2": torch.zeros(config.num_decoder_layers, 1, size),
    }
    outputs = ["outputs", "prednet_lengths", "output_states_1", "output_states_2"]
    write(DecoderJoint(peer.model), folder / "decoder_joint-model.onnx", step, outputs)
    write(
        Encoder(peer.model),
        folder / "encoder-model.onnx",
        {"audio_signal": torch.zeros(1, bins, 101), "length": torch.tensor([100])},
        ["outputs", "encoded_lengths"],
        {"audio_signal": {2: "features"}, "outputs": {2: "frames"}},
    )


def wav2vec2(peer, folder):
    tokens = peer.processor.tokenizer.convert_ids_to_tokens(range(peer.model.config.vocab_size))
    (folder / "tokens.txt").write_text("\n".join(tokens))
    axes = {"wave": {1: "samples"}, "logits": {1: "frames"}}
    write(peer.model, folder / "model.onnx", {"wave": torch.zeros(1, RATE)}, ["logits"], axes)


def export(model, folder):
    """The folder appears only once it is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (partial := Path(scratch) / model).mkdir()
        {"parakeet": parakeet, "wav2vec2": wav2vec2}[model](Peer(model), partial)
        partial.rename(folder)
