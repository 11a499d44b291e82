"""Rewriting the ONNX graph of a Piper voice, so that it takes a seed's noise and runs faster."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnxruntime
from google.protobuf.message import Error as ProtobufError
from onnx.helper import make_node, make_tensor_value_info

# ONNX Runtime splits a 2-D convolution among threads by blocks of its output channels.
_FEWEST_CHANNELS = 64
_FIRST_OPSET = 13  # From this one on, the axes of Squeeze are an input.


def prepare_graph(content: bytes, *, noise_length: int) -> bytes:
    """The rewritten graph, with its constants folded. Raises `ValueError` if it cannot be read."""
    try:
        model = onnx.load_model_from_string(content)
    except ProtobufError as error:
        raise ValueError("it is not ONNX, or is cut short") from error
    graph = model.graph
    if any(each.data_location == onnx.TensorProto.EXTERNAL for each in graph.initializer):
        raise ValueError("it has its weights in other files")
    if not any(each.version >= _FIRST_OPSET for each in model.opset_import if not each.domain):
        raise ValueError(f"it is not ONNX of opset {_FIRST_OPSET} or later, or is cut short")
    weights, nodes = {each.name: each for each in graph.initializer}, list[onnx.NodeProto]()
    for node in graph.node:
        if node.op_type == "RandomNormalLike":
            noise = f"{node.output[0]}/noise"
            graph.input.append(
                make_tensor_value_info(noise, onnx.TensorProto.FLOAT, [noise_length])
            )
            nodes += _looked_up(node, noise)
        elif node.op_type == "Conv" and _is_wide(weights.get("".join(node.input[1:2]))):
            nodes += _in_two_dimensions(node)
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    return _simplified(model)


def _looked_up(node: onnx.NodeProto, noise: str) -> Iterator[onnx.NodeProto]:
    """Noise from an input, which repeats as needed.

    ONNX Runtime seeds a session once, so a sentence would depend on all those before it.
    """
    zero, one, size, length, count, places, flat, shape = (f"{noise}/{n}" for n in range(8))
    yield make_node("Constant", [], [zero], value_int=0)
    yield make_node("Constant", [], [one], value_int=1)
    yield make_node("Size", node.input, [size])
    yield make_node("Size", [noise], [length])
    yield make_node("Range", [zero, size, one], [count])
    yield make_node("Mod", [count, length], [places])
    yield make_node("Gather", [noise, places], [flat])
    yield make_node("Shape", node.input, [shape])
    yield make_node("Reshape", [flat, shape], node.output)


def _is_wide(weight: onnx.TensorProto | None) -> bool:
    """Whether it is of a 1-D convolution with many channels, and not a depthwise one."""
    dims = [] if weight is None else weight.dims
    return len(dims) == 3 and dims[0] >= _FEWEST_CHANNELS and dims[1] > 1


def _in_two_dimensions(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The same convolution with a height of 1. Only in 2-D has ONNX Runtime a direct kernel."""
    (x, weight, *bias), output = node.input, node.output[0]
    axis, tall_x, tall_weight, tall_y = (f"{output}/{n}" for n in range(4))
    settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    for name in settings.keys() & {"dilations", "kernel_shape", "strides"}:
        settings[name] = [1, *settings[name]]
    if "pads" in settings:
        settings["pads"] = [each for pad in settings["pads"] for each in (0, pad)]
    yield make_node("Constant", [], [axis], value_ints=[2])
    yield make_node("Unsqueeze", [x, axis], [tall_x])
    yield make_node("Unsqueeze", [weight, axis], [tall_weight])
    yield make_node("Conv", [tall_x, tall_weight, *bias], [tall_y], **settings)
    yield make_node("Squeeze", [tall_y, axis], [output])


def _simplified(model: onnx.ModelProto) -> bytes:
    """By those of ONNX Runtime's optimisations that hold on any processor."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(path := Path(folder) / "voice.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return path.read_bytes()
