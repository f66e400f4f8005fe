"""Per device: allocate, copy, compile and launch. Knows nothing of graphs. Internal."""
