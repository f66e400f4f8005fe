"""Reverse-mode differentiation, as a rewrite from a graph to the graph of its gradients."""

from tinygrad.gradient.backward import gradients, gradients_from, history

__all__ = ["gradients", "gradients_from", "history"]
