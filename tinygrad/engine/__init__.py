"""Drives the compiler: mutable cells, realizing, caches, the JIT and the interpreter. Internal."""
