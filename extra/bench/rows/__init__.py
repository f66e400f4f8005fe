"""To add a row, subclass `KernelRow` or `TrainingRow` and list it in `catalogue`."""
