"""What a checkpoint needs of the sizes that programs have been compiled for."""

from tinygrad.program.sizes import is_snapshot, restore, snapshot

__all__ = ["is_snapshot", "restore", "snapshot"]
