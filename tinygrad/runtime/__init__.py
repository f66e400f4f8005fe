"""The devices: their memory, their compilers, and launching what they have compiled."""
