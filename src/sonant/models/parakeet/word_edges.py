"""Where Parakeet's words lie around its tokens.

They were fitted to Montreal Forced Aligner times for 40 LibriSpeech utterances, with
parakeet-tdt-0.6b-v3 and parakeet-ctc-0.6b. `benchmarks/voice_activity.py --fit` gives the weights.
"""

from sonant.decode.edges import EdgeWeights
from sonant.decode.words import Edge, WordEdges

# fmt: off
TDT_EDGES = WordEdges(
    0.1, -0.03, start=Edge(0, 0, 0), end=Edge(0, 0, 0), shortest_seconds=0.02,
    weights=EdgeWeights(
        prior=(0.44, 0.2, 1.0, 0.75, 0.11, -0.55, 0.16, 0.57, -0.08),
        levels=(
            (-0.5, 1.1, -0.1, 2.0, 1.8, -0.3, -1.3, -1.0, 0.4, -0.5, -0.8, 0.5, -1.1, 0.4, -0.4,
             0.6, -0.9, -0.9, 1.7, 1.9, 1.0, -2.4, -2.0, 0.2, -1.3, 0.7, -0.1, -1.2, -0.3, -0.2),
            (1.6, 0.3, -0.4, -2.2, -1.3, 0.6, 1.5, 2.3, 0.2, -0.1, 0.8, 0.5, -0.8, 0.0, -0.2,
             -0.4, 1.3, 0.9, -0.9, -0.8, -1.3, 0.8, 2.3, 0.7, -0.5, -0.4, 0.8, -1.5, 0.0, 0.0),
        ),
    ),
)
# For tokens without durations, so for RNN-T too. `align` has only one measure of level.
CTC_EDGES = WordEdges(
    0.36, 0, start=Edge(0.06, 0, 0), end=Edge(0.08, 0, 0), shortest_seconds=0.02,
    weights=EdgeWeights(
        prior=(0.74, 0.2, -0.78, -0.11, 0.38, -0.45, 0.22, 0.62, -0.09),
        levels=(
            (0.6, 1.3, -0.6, 0.2, 1.3, -0.2, -0.3, 0.7, 0.7, -0.8, -0.3, 0.6, -2.4, -0.4, -0.9,
             0.4, 0.0, -0.4, 1.0, 2.1, 0.9, -1.6, -0.4, 0.8, -1.9, 0.4, 0.2, -2.4, -0.8, -0.9),
        ),
    ),
)
# fmt: on
