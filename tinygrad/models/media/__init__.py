"""From sound and pictures to the tensors that a model takes."""
