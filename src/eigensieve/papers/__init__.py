"""The experiments of the two source papers, run through the public names only."""
