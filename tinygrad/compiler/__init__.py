"""From a graph to binaries: the list of passes, the cache of kernels, and the search."""
