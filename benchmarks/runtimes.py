"""A model in each runtime, from samples to texts. Each uses every core.

The peers take one clip at a time: padding changes wav2vec 2.0's words, and adds to Parakeet's work.
"""

import itertools
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from setting import CACHE, CORES, RATE, has_instructions

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Runtime(NamedTuple):
    """Three stages from a list of waveforms to a list of texts. Only `run` is timed."""

    run: Callable
    before: Callable = list
    after: Callable = list

    def transcribe(self, waves):
        """The texts, and the seconds taken."""
        inputs, began = self.before(waves), time.perf_counter()
        outputs = self.run(inputs)
        seconds = time.perf_counter() - began
        return self.after(outputs), seconds


def onnx_folder(model):
    return CACHE / "onnx" / model


def sonant_in(model, precision, **options):
    import sonant

    recognizer = sonant.load(model, precision=precision, **options)
    return Runtime(
        lambda waves: [each.text for each in recognizer.transcribe_all(waves, sample_rate=RATE)]
    )


def transformers_in(model, _precision):
    from peer import Peer

    return Runtime(Peer(model).transcribe)


def onnx_runtime_in(model, precision):
    session = _session(model, "model" if model == "wav2vec2" else "encoder-model", precision)
    return _around(lambda inputs: session.run(None, inputs)[0], model)


def openvino_in(model, precision):
    sys.modules["openvino.tools.ovc"] = None  # Its converter sends usage statistics on import.
    import openvino

    hint = {"float32": "f32", "bfloat16": "bf16"}[precision]
    settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": CORES}
    path = onnx_folder(model) / ("model.onnx" if model == "wav2vec2" else "encoder-model.onnx")
    network = openvino.Core().compile_model(path, "CPU", settings)
    return _around(lambda inputs: network(inputs)[0], model)


def onnx_asr_in(model, precision):
    import onnx_asr

    options = _session_options()
    # Or else the threads of its two sessions spin on each other's cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    recognizer = onnx_asr.load_model(
        "nemo-conformer-tdt",
        onnx_folder(model),
        quantization="int8" if precision == "int8" else None,
        sess_options=options,
    )
    return Runtime(lambda waves: list(map(recognizer.recognize, waves)))


def available(model):
    """Each runtime's name and precision, and a function that loads it."""
    # Where it can, OpenVINO uses bfloat16 unasked.
    openvino = ("float32", "bfloat16") if has_instructions("bf16") else ("float32",)
    runtimes = {
        "Sonant": (sonant_in, ("int8", "bfloat16", "float32")),
        "Transformers": (transformers_in, ("float32",)),
    }
    if model == "parakeet":
        runtimes["ONNX Runtime, encoder alone"] = onnx_runtime_in, ("int8", "float32")
        runtimes["OpenVINO, encoder alone"] = openvino_in, openvino[-1:]
        runtimes["onnx-asr"] = onnx_asr_in, ("int8", "float32")
    else:
        runtimes["ONNX Runtime"] = onnx_runtime_in, ("int8", "float32")
        runtimes["OpenVINO"] = openvino_in, openvino
    return {
        (name, precision): partial(load, model, precision)
        for name, (load, precisions) in runtimes.items()
        for precision in precisions
    }


def _session_options():
    """All graph optimisations are on by default."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    return options


def _session(model, name, precision):
    import onnxruntime

    path = onnx_folder(model) / (f"{name}.int8.onnx" if precision == "int8" else f"{name}.onnx")
    return onnxruntime.InferenceSession(path, _session_options())


def _around(network, model):
    """A runtime of a function that runs the exported network on one clip's inputs."""
    return {"wav2vec2": _wav2vec2, "parakeet": _parakeet_encoder}[model](network)


def _wav2vec2(network):
    tokens = (onnx_folder("wav2vec2") / "tokens.txt").read_text().split("\n")

    def transcribe(wave):
        logits = network({"wave": ((wave - wave.mean()) / (wave.var() + 1e-7) ** 0.5)[None]})
        letters = (tokens[token] for token, _ in itertools.groupby(logits[0].argmax(-1)) if token)
        return "".join(letters).replace("|", " ").strip()

    return Runtime(lambda waves: list(map(transcribe, waves)))


def _parakeet_encoder(network):
    """The features and the token loop are free. The texts show that the encoder is right."""
    from onnx_asr.preprocessors.numpy_preprocessor import NemoPreprocessorNumpy

    log_mels, step = (
        NemoPreprocessorNumpy("nemo128"),
        _session("parakeet", "decoder_joint-model", "int8"),
    )
    lines = (onnx_folder("parakeet") / "vocab.txt").read_text(encoding="utf-8").splitlines()
    tokens = [line.rpartition(" ")[0].replace("▁", " ") for line in lines]

    def inputs(wave):
        features, length = log_mels(wave[None], np.array([len(wave)]))
        return {"audio_signal": np.ascontiguousarray(features), "length": length}

    return Runtime(
        run=lambda clips: list(map(network, clips)),
        before=lambda waves: list(map(inputs, waves)),
        after=lambda encoded: [_greedy_tdt(each, step, tokens) for each in encoded],
    )


def _greedy_tdt(encoded, step, tokens, max_symbols=10):
    """The text of one clip's encoder output [1, size, frames]. The last token is the blank."""
    blank, state = len(tokens) - 1, np.zeros((2, 2, 1, encoded.shape[1]), np.float32)
    ids, frame = [blank], 0
    while frame < encoded.shape[2] and len(ids) <= max_symbols * encoded.shape[2]:
        inputs = {"encoder_outputs": encoded[:, :, frame : frame + 1], "targets": [ids[-1:]]}
        inputs |= {"target_length": [1], "input_states_1": state[0], "input_states_2": state[1]}
        logits, _, *next_state = step.run(None, inputs)
        token, duration = (part.argmax() for part in np.split(logits.ravel(), [blank + 1]))
        if token != blank:
            ids, state = [*ids, token], next_state
        frame += max(duration, token == blank)
    return "".join(tokens[id] for id in ids[1:]).strip()
