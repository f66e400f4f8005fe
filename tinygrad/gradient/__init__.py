"""Reverse-mode differentiation, as a rewrite from a graph to the graph of its gradients."""

from tinygrad.gradient.backward import gradients, history

__all__ = ["gradients", "history"]
