"""What a fitted model predicts with, and its file. It needs no torch."""
