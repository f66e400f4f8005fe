"""Plans for CPUs, and the code that carries each one out."""
