"""What a tensor holds: cells, views, writes, realizing, history and shared memory."""
