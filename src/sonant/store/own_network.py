"""What is checked before a user's network is saved: that it will load as it is, and transcribe."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sonant import nn
from sonant.core import Seq
from sonant.errors import ModelError
from sonant.models.family import Family, NetworkConfig, find_entry, head_of
from sonant.models.sizes import weight_shapes
from sonant.nn.inference import for_inference
from sonant.weights.tensors import named_weights, weight_name

_PARTS = {"transducer": ("transducer",), "attention": ("decode",)}  # By `Head.kind`.


def as_stored(network: Any) -> Any:
    """With its weights on the host, in float32. A model folder holds only finite floats."""

    def stored(path: tuple[Any, ...], leaf: Any) -> np.ndarray:
        name = weight_name(path)
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
            raise _unsaved(
                f"{name} is a {type(leaf).__name__}, and not an array. Mark its field "
                "eqx.field(static=True) or, if it is inside a layer of eqx.nn, use one of sonant.nn"
            )
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            raise _unsaved(
                f"{name} is an array of {leaf.dtype}, and only floats are stored. Compute it in "
                "__call__, or keep it as a tuple in an eqx.field(static=True)"
            )
        weight = np.asarray(leaf, np.float32)
        if not np.isfinite(weight).all():
            raise _unsaved(f"{name} holds NaN or infinity. For a mask, use a number such as -1e9")
        return weight

    return jax.tree.map_with_path(stored, network)


def check_rebuilt(network: Any, *, family: Family, config: NetworkConfig, num_tokens: int) -> None:
    """Loading gives what `family.build` makes, with only its arrays replaced."""
    built = weight_shapes(partial(family.build, config, num_tokens))
    shapes, built_shapes = (
        {name: x.shape for name, x in named_weights(each).items()} for each in (network, built)
    )
    differences = [
        (name, shapes.get(name, "missing"), built_shapes.get(name, "missing"))
        for name in shapes | built_shapes
        if shapes.get(name) != built_shapes.get(name)
    ] or list(_static_differences(network, built, path=()))
    if differences:
        name, mine, theirs = differences[0]
        raise _unsaved(
            f"{name} is {mine} in this network, and {theirs} in the one that {family.name} builds "
            f"from its config, for {num_tokens:,} tokens"
        )


def check_inference(network: Any, *, num_tokens: int) -> None:
    """Trace a network of the user's own family as `transcribe` runs it. Nothing is compiled."""
    entry = find_entry(network.config.__struct_config__.tag, "tags")
    if entry and isinstance(entry.source, str):
        return
    kind = head_of(network.config).kind
    for part in ("window", *_PARTS.get(kind, ())):
        if not hasattr(network, part):
            raise _unsaved(f"it needs a `{part}`, and {type(network).__name__} has none")
    if not isinstance(network.window, nn.Window):
        raise _unsaved(f"`window` is a {type(network.window).__name__}, and must be an nn.Window")
    if kind == "seq2seq":
        return
    packed = for_inference(network)
    waveforms = Seq.from_lengths(np.zeros((1, network.config.sample_rate), np.float32))
    frames = _traced("__call__(waveforms, noise)", lambda x: packed(x, None), waveforms)
    _check_output("__call__", frames, size=num_tokens if kind == "ctc" else None)
    if kind == "attention":
        tokens = Seq.from_lengths(np.zeros((1, 2), np.int32))
        output = _traced("decode(tokens, frames)", lambda *x: packed.decode(*x), tokens, frames)
        if isinstance(output, Seq) or not isinstance(output, tuple | list) or len(output) != 2:
            raise _unsaved("decode must return a pair: the logits and the attention weights")
        _check_output("decode", output[0], size=num_tokens)


def _static_differences(
    mine: Any, theirs: Any, *, path: tuple[str, ...]
) -> Iterator[tuple[str, Any, Any]]:
    """The place and both values of each thing that differs, and is not an array."""
    name = ".".join(path) or "the class"
    if isinstance(mine, np.ndarray | jax.Array | NetworkConfig | nn.Dropout):
        return  # They are stored, or have no effect on inference.
    parts, their_parts = _parts(mine), _parts(theirs)
    if parts is not None and their_parts is not None and parts.keys() == their_parts.keys():
        if dataclasses.is_dataclass(mine) and type(mine) is not type(theirs):
            yield name, type(mine).__name__, type(theirs).__name__
        for key in parts:
            yield from _static_differences(parts[key], their_parts[key], path=(*path, str(key)))
    elif _comparable(mine) != _comparable(theirs):
        shown = [getattr(each, "__name__", repr(each)[:80]) for each in (mine, theirs)]
        yield name, shown[0], shown[1]


def _parts(node: Any) -> dict[Any, Any] | None:
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        return {each.name: getattr(node, each.name, None) for each in dataclasses.fields(node)}
    if isinstance(node, partial):
        return {"func": node.func, "args": node.args, "keywords": node.keywords}
    if isinstance(node, tuple | list):
        return dict(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    return node if isinstance(node, dict) else None


def _comparable(value: Any) -> Any:
    """Each build makes its lambdas and plain objects anew, and those equal only themselves."""
    if type(value).__eq__ is not object.__eq__:
        return value
    names = (getattr(value, each, None) for each in ("__qualname__", "name"))  # An enum has a name.
    return type(value), *names


def _traced(call: str, function: Any, *arguments: Seq) -> Any:
    try:
        return jax.eval_shape(function, *arguments)
    except Exception as error:  # It is the user's code.
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        if "PackedWeights" in str(error):
            cause += (
                ". Inference packs the weight of each nn.Linear and nn.Conv, so only that layer "
                "can use it. Keep a shared weight in an array of its own"
            )
        raise _unsaved(f"{call} fails at inference, with {cause.rstrip('.')}") from error


def _check_output(method: str, output: Any, *, size: int | None) -> None:
    if not isinstance(output, Seq):
        raise _unsaved(f"{method} must return an nn.Seq. `x.with_values(array)` makes one")
    if size and output.values.shape[2:] != (size,):
        raise _unsaved(
            f"{method} gives frames of shape {output.values.shape[2:]}, and must score the "
            f"{size:,} tokens of the vocabulary"
        )


def _unsaved(reason: str) -> ModelError:
    return ModelError(f"Nothing was saved, since it would not load and run: {reason}.")
