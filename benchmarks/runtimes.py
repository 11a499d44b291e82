"""The default model in each runtime, as a function from files to texts. Each uses every core."""

import functools
import itertools
import os
import sys
import warnings
from pathlib import Path

from setting import CORES

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def sonant_in(precision, _folder):
    import sonant

    model = sonant.load(precision=precision)
    return lambda paths: [transcript.text for transcript in model.transcribe_all(paths)]


def transformers_in(_folder):
    import torch
    from peer import Peer

    torch.set_num_threads(CORES)
    return Peer().transcribe


def onnx_runtime_in(precision, folder):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(folder / f"{precision}.onnx", options)
    return _one_at_a_time(lambda wave: session.run(None, {"wave": wave})[0], folder)


def openvino_in(precision, folder):
    sys.modules["openvino.tools.ovc"] = None  # Its converter sends usage statistics on import.
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": CORES}
    model = openvino.Core().compile_model(folder / "float32.onnx", "CPU", settings)
    return _one_at_a_time(lambda wave: model(wave)[0], folder)


def export(folder):
    """Write the ONNX files that ONNX Runtime and OpenVINO read, unless they are there."""
    import torch
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from peer import Peer

    if (folder / "int8.onnx").exists():
        return
    peer = Peer()
    tokens = peer.processor.tokenizer.convert_ids_to_tokens(range(peer.model.config.vocab_size))
    (folder / "tokens.txt").write_text("\n".join(tokens))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            peer.model,
            torch.zeros(1, 16_000),
            folder / "float32.onnx",
            input_names=["wave"],
            dynamic_axes={"wave": {1: "samples"}},
            dynamo=False,
        )
    quantize_dynamic(
        folder / "float32.onnx",
        folder / "int8.onnx",
        op_types_to_quantize=["MatMul"],  # Its int8 convolutions are slower than its float32 ones.
        weight_type=QuantType.QInt8,
        per_channel=True,
        reduce_range=not has_instructions("vnni"),  # Or else its sums saturate.
    )


def available():
    """Each runtime's name, its precision, and a function that loads it from `export`'s folder."""
    partial = functools.partial
    runtimes = {("Sonant", p): partial(sonant_in, p) for p in ("float32", "bfloat16", "int8")}
    runtimes["Transformers", "float32"] = transformers_in
    runtimes |= {("ONNX Runtime", p): partial(onnx_runtime_in, p) for p in ("float32", "int8")}
    runtimes["OpenVINO", "float32"] = partial(openvino_in, "f32")
    if has_instructions("bf16"):  # Where it can, OpenVINO uses bfloat16 unasked.
        runtimes["OpenVINO", "bfloat16"] = partial(openvino_in, "bf16")
    return runtimes


def has_instructions(name):
    info = Path("/proc/cpuinfo")
    return info.exists() and name in info.read_text()


def _one_at_a_time(logits_of, folder):
    """With no attention mask, batching would change this model's words."""
    import soundfile

    tokens = (folder / "tokens.txt").read_text().split("\n")

    def transcribe(path):
        wave = soundfile.read(path, dtype="float32")[0]
        best = logits_of(((wave - wave.mean()) / (wave.var() + 1e-7) ** 0.5)[None])[0].argmax(-1)
        letters = (tokens[token] for token, _ in itertools.groupby(best) if token)
        return "".join(letters).replace("|", " ").strip()

    return lambda paths: list(map(transcribe, paths))
