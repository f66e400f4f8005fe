"""The models in PyTorch and JAX, with the same weight names so that the same weights load.

A twin reads its sizes from those weights and never imports tinygrad, which would add to its
measured memory.
"""
