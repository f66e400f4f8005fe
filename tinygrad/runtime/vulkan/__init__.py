"""Device VULKAN: our own SPIR-V, run through a small ctypes binding."""
