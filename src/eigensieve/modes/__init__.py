"""The kernel's eigen-directions, and what training and trusted rows say about each."""
