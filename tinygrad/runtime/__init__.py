import os

if not hasattr(os, "register_at_fork"):
    raise ImportError(
        "tinygrad needs POSIX threads and files, as on Linux or macOS. On Windows, use WSL"
    )
