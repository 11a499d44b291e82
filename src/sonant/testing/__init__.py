"""The invariance contract, for Sonant's layers and for your own."""

from sonant.testing.contract import check_invariance
from sonant.testing.outcomes import InvarianceError

__all__ = ["InvarianceError", "check_invariance"]
