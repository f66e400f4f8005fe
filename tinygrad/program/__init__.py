"""Run a compiled graph on one device or several, or interpret it."""
