"""Statistics of rows and their errors, in NumPy."""
