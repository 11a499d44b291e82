"""Training losses on plain arrays. Padding affects no loss and no gradient."""

from sonant.losses.ctc import CtcLattice, ctc_feasible, ctc_lattice, ctc_loss

__all__ = ["CtcLattice", "ctc_feasible", "ctc_lattice", "ctc_loss"]
