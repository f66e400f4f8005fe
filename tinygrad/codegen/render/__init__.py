"""Printers from kernel IR to the source code of each compiler."""
