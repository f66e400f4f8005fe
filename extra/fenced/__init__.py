"""Run generated kernels outside Python, each buffer between pages that cannot be touched."""
