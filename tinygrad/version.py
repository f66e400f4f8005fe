"""The release number, read by the packaging and by the disk cache."""

__version__ = "0.1.0"
