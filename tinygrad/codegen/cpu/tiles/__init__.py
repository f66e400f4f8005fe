"""Contractions on a register tile."""
