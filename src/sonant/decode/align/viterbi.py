"""Viterbi search through a left-to-right graph, within a band, in little memory."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Float64, Int32

from sonant.decode.library import native, to_c

NUM_ARCS = 4
_BLOCK_FRAMES = 512


class Graph(NamedTuple):
    """States in a row. A path takes one in each frame, and infinite costs are forbidden.

    Attributes:
        columns: Which of a frame's costs each state pays.
        arcs: `arcs[s, n]` is the cost of coming to state s from state s - n.
        leave, enter: A path may skip from any state a to a later b, for `leave[a] + enter[b]`.
        start: The cost of being in each state before the first frame.
        finish: The cost of being in each state in the last.
    """

    columns: Int32[np.ndarray, " states"]
    arcs: Float32[np.ndarray, "states 4"]
    leave: Float64[np.ndarray, " states"]
    enter: Float64[np.ndarray, " states"]
    start: Float64[np.ndarray, " states"]
    finish: Float64[np.ndarray, " states"]


def best_path(
    graph: Graph,
    costs_of: Callable[[slice], Float32[np.ndarray, "frames columns"]],
    lows: Int32[np.ndarray, " frames"],
    highs: Int32[np.ndarray, " frames"],
) -> Int32[np.ndarray, " frames"]:
    """The state of each frame t, from `lows[t]` up to `highs[t]`. Neither bound may fall.

    The forward pass keeps only the totals at the start of each block of frames. Backtracking
    computes the blocks again from the last, so that one block's backpointers are stored at a time.
    """
    path = np.zeros(len(lows), np.int32)
    lows, highs = (np.r_[0, each].astype(np.int32) for each in (lows, highs))
    highs[0] = highs[:2].max()
    blocks = [
        slice(t, min(t + _BLOCK_FRAMES, len(path))) for t in range(0, len(path), _BLOCK_FRAMES)
    ]
    totals, checkpoints = graph.start.copy(), []
    totals[highs[0] :] = np.inf

    def advance(block: slice) -> np.ndarray:
        """Take `totals` through the block. Returns the state that each state was reached from."""
        bounds = slice(block.start, block.stop + 1)
        width = int((highs[bounds] - lows[bounds]).max())
        sources = np.empty((block.stop - block.start, width), np.int32)
        costs = np.ascontiguousarray(costs_of(block), np.float32)
        if library := native():
            arrays = costs, lows[bounds], highs[bounds], *graph[:4], totals, sources
            library.sonant_viterbi(*map(to_c, (*costs.shape, width, *arrays)))
        else:
            _advance_in_numpy(graph, costs, lows[bounds], highs[bounds], totals, sources)
        return sources

    for block in blocks:
        checkpoints.append(totals[lows[block.start] : highs[block.start]].copy())
        advance(block)
    state = int((totals + graph.finish).argmin())
    for block in reversed(blocks):
        totals[lows[block.start] : highs[block.stop]] = np.inf
        totals[lows[block.start] : highs[block.start]] = checkpoints.pop()
        sources = advance(block)
        for t in reversed(range(block.start, block.stop)):
            path[t], state = state, sources[t - block.start, state - lows[t + 1]]
    return path


def _advance_in_numpy(
    graph: Graph,
    costs: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    totals: np.ndarray,
    sources: np.ndarray,
) -> None:
    """What `native/viterbi.cc` does, where there was no compiler."""
    for t, frame in enumerate(costs):
        band, dropped = slice(lows[t], highs[t + 1]), lows[t + 1] - lows[t]
        states, before = np.arange(band.start, band.stop), totals[band]
        options = np.full((NUM_ARCS + 1, len(states)), np.inf)
        for back in range(min(NUM_ARCS, len(states))):
            options[back, back:] = before[: len(states) - back] + graph.arcs[band, back][back:]
        skip = np.minimum.accumulate(np.r_[np.inf, (before + graph.leave[band])[:-1]])
        skip_source = np.maximum.accumulate(np.where(skip < np.roll(skip, 1), states - 1, 0))
        options[NUM_ARCS] = skip + graph.enter[band]
        choice = options.argmin(axis=0)
        chosen = np.where(choice < NUM_ARCS, states - choice, skip_source)
        sources[t, : len(states) - dropped] = chosen[dropped:]
        totals[band] = options.min(axis=0) + frame[graph.columns[band]]
        totals[lows[t] : lows[t + 1]] = np.inf
