"""TinyJit: trace a function, guard what it read, and replay it."""
