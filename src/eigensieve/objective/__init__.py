"""How labels are scored against a network's outputs."""
