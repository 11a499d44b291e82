"""Writes a Whisper of Transformers as the one file that whisper.cpp reads, with Q8_0 matrices."""

import re
import struct

import numpy as np
import transformers

from sonant.text.byte_level import from_byte_level

FLOAT32, FLOAT16, Q8_0 = 0, 1, 8
# The file's type: mostly Q8_0, in version 2 of ggml's quantisation.
MAGIC, FILE_TYPE, BLOCK = 0x67676D6C, 2_007, 32
RENAMES = [
    (r"\.layers\.", ".blocks."),
    ("self_attn_layer_norm", "attn_ln"),
    ("encoder_attn_layer_norm", "cross_attn_ln"),
    ("final_layer_norm", "mlp_ln"),
    ("self_attn", "attn"),
    ("encoder_attn", "cross_attn"),
    ("q_proj", "query"),
    ("k_proj", "key"),
    ("v_proj", "value"),
    ("out_proj", "out"),
    ("fc1", "mlp.0"),
    ("fc2", "mlp.2"),
    (r"^encoder\.layer_norm", "encoder.ln_post"),
    (r"^decoder\.layer_norm", "decoder.ln"),
    (r"embed_positions\.weight", "positional_embedding"),
    ("embed_tokens", "token_embedding"),
]


def integers(*values):
    return struct.pack(f"<{len(values)}i", *values)


def quantized(matrix):
    """Each block is a float16 scale, and then its levels."""
    blocks = matrix.reshape(-1, BLOCK)
    scales = np.abs(blocks).max(axis=1, keepdims=True) / 127
    levels = np.round(blocks / scales.clip(1e-30)).astype(np.int8)
    return np.hstack([scales.astype(np.float16).view(np.int8), levels])


def tensor_record(name, tensor):
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    if "conv" in name and tensor.ndim == 1:
        tensor, kind, data = tensor[:, None], FLOAT32, tensor
    elif tensor.ndim == 3:
        kind, data = FLOAT16, tensor.astype(np.float16)
    elif tensor.ndim == 2 and "positional" not in name:
        kind, data = Q8_0, quantized(tensor)
    else:
        kind, data = FLOAT32, tensor
    header = integers(tensor.ndim, len(name), kind, *tensor.shape[::-1])
    return header + name.encode() + data.tobytes()


def export(hub_id, path):
    model = transformers.WhisperModel.from_pretrained(hub_id).float()
    processor, config = transformers.AutoProcessor.from_pretrained(hub_id), model.config
    filters = processor.feature_extractor.mel_filters.T.astype(np.float32)
    tokens = processor.tokenizer.convert_ids_to_tokens(list(range(config.eos_token_id)))
    encoder = config.max_source_positions, config.d_model, config.encoder_attention_heads
    decoder = config.max_target_positions, config.d_model, config.decoder_attention_heads
    sizes = *encoder, config.encoder_layers, *decoder, config.decoder_layers, config.num_mel_bins
    with path.open("wb") as file:
        file.write(integers(MAGIC, config.vocab_size, *sizes, FILE_TYPE))
        file.write(integers(*filters.shape) + filters.tobytes() + integers(len(tokens)))
        file.writelines(integers(len(each)) + each for each in map(from_byte_level, tokens))
        file.writelines(tensor_record(n, t.numpy()) for n, t in model.state_dict().items())
