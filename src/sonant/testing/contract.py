"""Compare a layer in every layout of a batch with the same layer on each utterance alone."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from sonant import checks
from sonant.core import Noise, Ratio, Seq
from sonant.nn import Window
from sonant.nn.batch_norm import batch_norms
from sonant.nn.stack import streams
from sonant.testing import layouts
from sonant.testing.outcomes import InvarianceError, Outcome, assert_same, combined
from sonant.testing.programs import Programs

Layer = Callable[[Seq, Noise | None], Seq | Ratio]

_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def check_invariance(
    layer: Layer,
    utterances: Sequence[ArrayLike],
    *,
    tolerance: float | None = None,
    devices: Sequence[int] = (1, 2, 4, 8),
    packing: bool = True,
    holes: bool = False,
    pools_batch: bool | None = None,
    training: bool | None = None,
) -> None:
    """Check that each utterance gets the same answer however it is laid out.

    Outputs, and the gradients of inputs and weights under a random cotangent, are compared with
    those of each utterance alone, with noise off and on. The layouts are padding with zeros, junk,
    NaN and inf, another order, empty rows, packing, streaming and several devices. Padded outputs
    and gradients must be 0.

    Args:
        layer: Called as `layer(x, noise)`. It returns a `Seq` or, if it is a loss, a `Ratio`. If it
            is a pytree, its float arrays are its weights; a function has none. If it strides, or
            reads frames beside its utterance, its `window` must say so. If it has `init_state` and
            `step`, and no false `streams`, it is streamed too: in multiples of its `chunk` or its
            stride, and with noise on unless it has a false `streams_in_training`.
        utterances: At least two `[time, ...]` arrays, best of different lengths.
        tolerance: The largest difference allowed, as a share of the largest reference value.
            The default follows the dtype.
        devices: The numbers of devices to share the rows between, under `shard_map`. A number
            that this process lacks is simulated, by `vmap` over a named axis.
        packing: False for a layer that takes only one utterance a row.
        holes: Put padding inside the utterances too, for a layer that takes any mask.
        pools_batch: Whether training mixes utterances on purpose. With noise on, the reference is
            then the batch with the least padding. By default, whether it holds a `BatchNorm`.
        training: Check only with noise on, or only with it off, in half the time.

    Raises:
        InvarianceError: Says which layout changed which value, and where.
    """
    arrays = [np.asarray(jnp.asarray(utterance)) for utterance in utterances]
    kinds = {(array.shape[1:], array.dtype) for array in arrays}
    if len(arrays) < 2 or len(kinds) > 1 or not all(array.ndim and array.size for array in arrays):
        raise ValueError(
            "utterances must be two or more non-empty arrays that differ only in length"
        )
    for count in devices:
        checks.count("each of devices", count)
    if tolerance is None:
        tolerance = _TOLERANCES.get(arrays[0].dtype.name, _TOLERANCES["float32"])
    checks.at_least("tolerance", tolerance, 0)
    if pools_batch is None:
        pools_batch = any(not norm.use_running for norm in batch_norms(layer))

    window, programs = getattr(layer, "window", Window(1)), Programs(layer)
    checks.instance("the layer's window", window, Window)
    unit = getattr(layer, "chunk", None) or window.stride
    streams_in_training = getattr(layer, "streams_in_training", True)
    for noisy in (False, True) if training is None else (training,):
        pooled = noisy and pools_batch
        is_streamed = streams(layer) and not pooled and (streams_in_training or not noisy)
        cases = [
            *layouts.padded(arrays, window),
            *([layouts.with_holes(arrays)] if holes else []),
            *layouts.sharded(arrays, window, devices),
            *([layouts.packed(arrays, window)] if packing else []),
            *([layouts.streamed(arrays, unit)] if is_streamed else []),
        ]
        references = [layouts.tight(arrays)] if pooled else layouts.alone(arrays)
        whole = combined([programs.run(layout, noisy) for layout in references])
        name, noise = getattr(layer, "__name__", type(layer).__name__), "on" if noisy else "off"
        if spoiled := whole.first_nan():
            raise InvarianceError(
                f"{name} gives NaN before any padding, with noise {noise}: in {spoiled}."
            )
        for layout in cases:
            try:
                expected = whole if layout.places else Outcome.of_nothing(whole)
                assert_same(programs.run(layout, noisy), expected, layout, tolerance)
            except InvarianceError as error:
                message = f"{name} is not invariant to {layout.name}, with noise {noise}: {error}."
                raise InvarianceError(message) from None
