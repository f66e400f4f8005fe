"""Tile kernels: loops over blocks, traced from Python into an IR that every device lowers."""
