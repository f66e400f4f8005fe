"""Forward-mode differentiation, as a rewrite from a graph to the graph of its tangents."""

from tinygrad.tangent.forward import tangents

__all__ = ["tangents"]
