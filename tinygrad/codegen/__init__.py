"""From a kernel spec and a plan to kernel IR, and from there to source code. Internal."""
