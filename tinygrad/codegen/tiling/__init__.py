"""What the CPU and the GPU share as they lower a tile program."""
