"""Contractions in blocks that pass through shared memory, to registers or tensor cores."""
