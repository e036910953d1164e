"""The generalization gap without a holdout, and a verdict on when to believe it."""
