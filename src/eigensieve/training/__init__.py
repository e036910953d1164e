"""Training along the modes, and the models that it returns."""
