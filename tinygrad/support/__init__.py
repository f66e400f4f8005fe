"""Plumbing that knows nothing of tensors: downloads, folders, Ctrl-C, exit and the terminal."""
