"""Exceptions of our own. Each derives from the built-in type that PyTorch raises in its place."""


class ShapeError(RuntimeError, ValueError):
    """Shapes do not fit an op. PyTorch raises RuntimeError here and NumPy ValueError.

    >>> Tensor.ones(2) + Tensor.ones(3)
    Traceback (most recent call last):
    tinygrad.errors.ShapeError: add: cannot broadcast (2,) with (3,)
    """


class DTypeError(RuntimeError, TypeError):
    """A dtype is unknown, or an op is not defined on it.

    >>> Tensor([1], dtype="int7")
    Traceback (most recent call last):
    tinygrad.errors.DTypeError: unknown dtype 'int7'...
    """


class RangeError(DTypeError, OverflowError):
    """A Python number does not fit a dtype. NumPy raises OverflowError here.

    >>> Tensor.arange(300, dtype="uint8")
    Traceback (most recent call last):
    tinygrad.errors.RangeError: arange: uint8 cannot hold 299
    """


class DeviceError(RuntimeError, ValueError):
    """A device is unknown or cannot start, or operands lie on different devices.

    >>> Tensor([1], device="TPU")
    Traceback (most recent call last):
    tinygrad.errors.DeviceError: unknown device 'TPU'...
    """


class SettingError(ValueError):
    """A setting such as DEBUG has a value that we do not understand.

    >>> Context(DEBUG="loud")
    Traceback (most recent call last):
    tinygrad.errors.SettingError: DEBUG=loud: expected a whole number...
    """


class GradientError(RuntimeError):
    """A gradient cannot be computed.

    >>> (Tensor([1.0], requires_grad=True) * 2).requires_grad_(False)
    Traceback (most recent call last):
    tinygrad.errors.GradientError: requires_grad_: this tensor is computed from a marked one...
    """


class JitError(RuntimeError):
    """The body of a TinyJit function did something that cannot be replayed.

    >>> TinyJit(lambda x: x.item())(Tensor([1]))
    Traceback (most recent call last):
    tinygrad.errors.JitError: item: cannot read a tensor's value inside a TinyJit function...
    """


class TraceError(RuntimeError):
    """The body of a loop or of `vmap` did something that one trace cannot stand for.

    >>> vmap(lambda x: x.item())(Tensor([1, 2]))
    Traceback (most recent call last):
    tinygrad.errors.TraceError: vmap: at ... the body reads a value, ... with item...
    """


class LinAlgError(RuntimeError, ValueError):
    """A matrix is singular, or not positive definite.

    >>> Tensor([[1.0, 2.0], [2.0, 4.0]]).inv()
    Traceback (most recent call last):
    tinygrad.errors.LinAlgError: inv: a matrix is singular, as far as float32 can tell
    """


class CheckError(RuntimeError):
    """Under CHECK=1, a NaN reached a result, or an index in a tensor was out of range.

    >>> with Context(CHECK=1):
    ...     Tensor([1.0, -1.0]).log().tolist()
    Traceback (most recent call last):
    tinygrad.errors.CheckError: log made a NaN at [1] of shape (2,): log(-1.0) in float32...
    """


class CompilerError(RuntimeError):
    """Generated code failed a verifier or did not compile: a fault of ours, not the user's.

    >>> from tinygrad.errors import CompilerError
    >>> issubclass(CompilerError, RuntimeError)
    True
    """


class DistributedError(RuntimeError):
    """Ranks asked for different collectives, one has ended or failed, or MPI cannot start.

    >>> from tinygrad.errors import DistributedError
    >>> issubclass(DistributedError, RuntimeError)
    True
    """


class FileFormatError(ValueError):
    """A file of weights is cut short, contradicts itself, or holds what we refuse to read.

    >>> nn.state.safe_load(Tensor(b"<!DOCTYPE html><html>"))
    Traceback (most recent call last):
    tinygrad.errors.FileFormatError: safe_load: ... it is an HTML page...
    """


class UnsupportedOnnxError(NotImplementedError):
    """An ONNX model has ops, attributes or types that we lack. The message lists them all.

    >>> from tinygrad.errors import UnsupportedOnnxError
    >>> issubclass(UnsupportedOnnxError, RuntimeError)
    True
    """


class StateError(KeyError, ShapeError):
    """A state does not fit a model. The message lists every missing and misshapen key.

    >>> nn.state.load_state_dict(nn.Linear(1, 1), {"bias": [1.0, 2.0]})
    Traceback (most recent call last):
    tinygrad.errors.StateError: load_state_dict: the state lacks weight; bias has shape (2,)...
    """

    __str__ = Exception.__str__  # KeyError would put the message in quotes
