"""The UOp graph: nodes, the ways to build and rewrite them, and index algebra. Internal."""
