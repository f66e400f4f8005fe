"""Batching, as a rewrite from the graph of one element to the graph of all of them."""

from tinygrad.batching.driver import batch
from tinygrad.batching.rules import repeated

__all__ = ["batch", "repeated"]
