"""What a fit says about itself."""
