"""Turn a graph over meshes into one over single devices, with explicit copies. See driver.py."""
