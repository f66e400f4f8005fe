"""Record a run for the viewer. Nothing here is imported until VIZ is on. Start at runs.py."""
