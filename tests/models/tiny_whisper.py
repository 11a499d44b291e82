"""Has Transformers write tests/store/whisper: a tiny random Whisper that writes letters.

python tests/models/tiny_whisper.py
"""

import string
from pathlib import Path

import tokenizers
import torch
import transformers

LANGUAGES = ["<|en|>", "<|de|>", "<|ja|>", "<|jw|>"]
SPECIAL = [
    "<|endoftext|>", "<|startoftranscript|>", *LANGUAGES, "<|translate|>", "<|transcribe|>",
    "<|startoflm|>", "<|startofprev|>", "<|nospeech|>", "<|notimestamps|>",
]  # fmt: skip


def save(folder):
    merges = [("Ġ", letter) for letter in string.ascii_lowercase]
    tokens = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    ids = {token: id for id, token in enumerate(tokens + SPECIAL)}
    vocab = {token: ids[token] for token in [*tokens, SPECIAL[0]]}
    tokenizer = transformers.WhisperTokenizer(
        vocab=vocab, merges=merges, additional_special_tokens=SPECIAL[1:]
    )
    extractor = transformers.WhisperFeatureExtractor(feature_size=16)
    transformers.WhisperProcessor(extractor, tokenizer).save_pretrained(folder)
    end = ids[SPECIAL[0]]
    marks = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end}
    marks["decoder_start_token_id"] = end + 1
    config = transformers.WhisperConfig(
        vocab_size=len(ids), num_mel_bins=16, d_model=16, max_target_positions=64, encoder_layers=1,
        encoder_attention_heads=1, encoder_ffn_dim=24, decoder_layers=2, decoder_attention_heads=2,
        decoder_ffn_dim=20, begin_suppress_tokens=None, **marks,
    )  # fmt: skip
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config)
    for name, parameter in model.named_parameters():
        scale = 1.5 if "decoder.embed_positions" in name else 0.8 if "encoder_attn" in name else 0.4
        parameter.data += scale * torch.randn_like(parameter)
    # Its texts end after some 40 tokens.
    decoder = model.model.decoder
    decoder.embed_positions.weight.data[44:] += 1_000 * decoder.embed_tokens.weight.data[end]
    decoder.layer_norm.weight.data.abs_()
    written = {*string.ascii_lowercase, *map("".join, merges), ".", ",", SPECIAL[0]}
    model.generation_config = transformers.GenerationConfig(
        alignment_heads=[[1, 0]],
        begin_suppress_tokens=[end],
        suppress_tokens=[id for token, id in ids.items() if token not in written],
        is_multilingual=True,
        lang_to_id={token: ids[token] for token in LANGUAGES},
        task_to_id={task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")},
        forced_decoder_ids=[[1, None], [2, ids["<|transcribe|>"]]],
        no_timestamps_token_id=ids["<|notimestamps|>"],
        prev_sot_token_id=ids["<|startofprev|>"],
        max_length=64,
        **marks,
    )
    model.half().save_pretrained(folder)


if __name__ == "__main__":
    save(Path(__file__).parents[1] / "store" / "whisper")
