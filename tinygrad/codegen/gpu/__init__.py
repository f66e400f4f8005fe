"""Plans for GPUs, and the code that carries each one out. A thread computes with scalars."""
