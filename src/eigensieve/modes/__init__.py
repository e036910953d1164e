"""The eigen-directions of a Fisher matrix, the leverage that they give a row, and filters on them."""
