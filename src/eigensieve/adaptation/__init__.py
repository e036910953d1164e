"""Correcting a user's own trained network with trusted rows."""
