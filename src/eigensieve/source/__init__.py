"""What is learned from the training rows, before any trusted label."""
