"""Loops over vectors: for maps, reductions, and contractions that no tile suits."""
