"""Modified natural gradient descent: the optimizer, and its closed form."""
