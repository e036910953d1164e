"""What the trusted rows say about each way in which deployment may differ from training."""
