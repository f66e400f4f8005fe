"""Rank 1 fails before it has joined the job."""

import importlib
import os

if __name__ == "__main__":
    if os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
        raise KeyError("the cause")
    importlib.import_module("tinygrad.distributed")
