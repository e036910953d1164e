"""The generalization gap without a holdout, and a verdict on when to believe it."""

from eigensieve.gap.choice import generalization_gap

__all__ = ["generalization_gap"]
