"""Exceptions of our own. Each derives from the built-in type that PyTorch raises in its place."""


class ShapeError(RuntimeError, ValueError):
    """Shapes do not fit an op. PyTorch raises RuntimeError here and NumPy ValueError."""


class DTypeError(RuntimeError, TypeError):
    """A dtype is unknown, or an op is not defined on it."""


class DeviceError(RuntimeError, ValueError):
    """A device is unknown or cannot start, or operands lie on different devices."""


class SettingError(ValueError):
    """A setting such as DEBUG has a value that we do not understand."""


class GradientError(RuntimeError):
    """A gradient cannot be computed."""


class JitError(RuntimeError):
    """The body of a TinyJit function did something that cannot be replayed."""


class CompilerError(RuntimeError):
    """Generated code failed a verifier or did not compile: a fault of ours, not the user's."""
