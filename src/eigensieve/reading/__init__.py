"""A file to a DataFrame."""
