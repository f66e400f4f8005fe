"""Stable sorts and top-k."""
