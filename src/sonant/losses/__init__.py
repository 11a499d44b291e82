"""Training losses. Padding affects no loss and no gradient."""

from sonant.core import Ratio, WeightedSum
from sonant.losses.ctc import CtcLattice, ctc_feasible, ctc_lattice, ctc_loss, packed_ctc_loss
from sonant.losses.guided_attention import attention_guide, guided_attention_loss
from sonant.losses.means import masked_cross_entropy, masked_l1, weighted_mean
from sonant.losses.transducer import rnnt_loss, tdt_loss

__all__ = [
    "CtcLattice",
    "Ratio",
    "WeightedSum",
    "attention_guide",
    "ctc_feasible",
    "ctc_lattice",
    "ctc_loss",
    "guided_attention_loss",
    "masked_cross_entropy",
    "masked_l1",
    "packed_ctc_loss",
    "rnnt_loss",
    "tdt_loss",
    "weighted_mean",
]
