"""The invariance contract, for Sonant's layers and for your own."""

from sonant.testing.contract import InvarianceError, check_invariance

__all__ = ["InvarianceError", "check_invariance"]
