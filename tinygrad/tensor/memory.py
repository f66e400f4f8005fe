"""Tensors over memory that others can reach: files, raw addresses and other libraries' arrays."""

from __future__ import annotations

import ctypes
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from tinygrad.config import HOST_DEVICES
from tinygrad.device import Device
from tinygrad.dtype import BFLOAT16, DType, DTypeLike, dtypes, storage, to_bfloat16, to_dtype
from tinygrad.errors import DeviceError
from tinygrad.lazy import sharing, views
from tinygrad.lazy.cell import refuse_in_trace
from tinygrad.lazy.external import ExternalArray, MemoryStorage
from tinygrad.lazy.files import FrozenFile as FrozenFile
from tinygrad.lazy.files import count_elements, open_loaded, place_in_file
from tinygrad.lazy.realize import buffer_node
from tinygrad.support.download import RETRIES, TIMEOUT_SECONDS, fetch
from tinygrad.tensor import arguments, dlpack
from tinygrad.tensor.base import Base
from tinygrad.tensor.devices import moved_to
from tinygrad.uop import build


class Memory(Base):
    @classmethod
    def _over(cls, op: str, array: np.ndarray[Any, Any], dtype: DType, device: str | None) -> Self:
        """`array` is dense and row-major."""
        name = Device._name(device or "CPU")
        if name.partition(":")[0] not in HOST_DEVICES:
            raise DeviceError(f"{op}: {name} cannot share the host's memory. Use to() afterwards")
        refuse_in_trace(f"{op}: cannot share memory inside a TinyJit function. Call it outside")
        shared = MemoryStorage(ExternalArray(array.reshape(-1).view(np.uint8)))
        return cls._of(buffer_node(None, array.shape, dtype, name))._move_to_storage(shared)

    @classmethod
    def _loaded(cls, file: FrozenFile, offset: int, shape: Sequence[int], dtype: DType) -> Self:
        """A tensor on disk that is read when it is used. No write to it reaches the file."""
        node, shared = open_loaded(file, offset, tuple(shape), dtype)
        return cls._of(node)._move_to_storage(shared)

    def _place_in_file(self) -> tuple[FrozenFile, int] | None:
        return place_in_file(self)

    @classmethod
    def from_blob(
        cls,
        ptr: int,
        shape: Sequence[int],
        device: str | None = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool | None = None,
    ) -> Self:
        """A tensor over row-major host memory at an address, which the caller keeps alive.

        An op copies the elements that it reads when it is called, so a later change to the memory
        leaves its result alone. A write reaches the memory at once, and touches only its elements.

        >>> array = np.float32([1, 2])
        >>> _ = Tensor.from_blob(array.ctypes.data, (2,)).mul_(3)
        >>> array.tolist()
        [3.0, 6.0]
        """
        sizes = tuple(map(int, arguments.new_shape("from_blob", [shape])))
        element = dtypes.default_float if dtype is None else to_dtype(dtype)
        address = arguments.integer("from_blob", ptr, "the address")
        if not 0 < address < 2**64 or address % element.itemsize:
            raise ValueError(f"from_blob: {address:#x} is not an aligned address of {element}")
        memory = (ctypes.c_uint8 * (math.prod(sizes) * element.itemsize)).from_address(address)
        array = np.frombuffer(memoryview(memory), storage(element)).reshape(sizes)
        return cls._over("from_blob", array, element, device)._marked(requires_grad)

    @classmethod
    def from_dlpack(cls, source: Any, device: str | None = None, copy: bool | None = None) -> Self:
        """A tensor over another library's array on the CPU. It shares memory as `from_blob` does.

        An array with gaps or repeats is copied, which `copy=False` makes an error.

        >>> array = np.zeros(2, np.float32)
        >>> x = Tensor.from_dlpack(array)
        >>> array[0] = 5
        >>> x.tolist()
        [5.0, 0.0]
        """
        array, dtype = dlpack.borrow("from_dlpack", source)
        order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        dense = array.transpose(order)
        if copy or not (dense.flags.c_contiguous and dense.flags.aligned):
            if copy is False:
                raise BufferError(f"from_dlpack: the strides {array.strides} need a copy")
            return cls(source, device or "CPU")
        tensor = cls._over("from_dlpack", dense, dtype, device)
        is_row_major = order == sorted(order)
        return tensor if is_row_major else tensor._child(views.Permute(build.inverse(order)))

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Shares memory as `from_blob` does. Off the CPU, or with no strides to fit, it copies."""
        if dl_device is not None and tuple(dl_device) != dlpack.HOST:
            raise BufferError(f"__dlpack__: can export only to the CPU, not to {dl_device}")
        self._check_readable("__dlpack__")
        array = None if copy else sharing.lend(self)
        if array is None or not (array.flags.writeable or max_version):
            if copy is False:
                raise BufferError(f"__dlpack__: {self!r} cannot be exported without a copy")
            values = self._read("__dlpack__")
            array = to_bfloat16(values) if self.dtype is BFLOAT16 else values
        return dlpack.to_capsule(array, self.dtype, max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.HOST

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        device: str | None = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool | None = None,
    ) -> Self:
        """A file's contents as uint8, or as `dtype`. With no `device` it stays on disk.

        There it is the file itself, which it shares with other programs as `from_blob` does memory.

        >>> import sys
        >>> Tensor.from_file(sys.executable)
        <Tensor (...,) uint8 on DISK:...>
        """
        return cls(Path(path), device, dtype, requires_grad)

    @classmethod
    def from_url(
        cls,
        url: str,
        gunzip: bool = False,
        device: str | None = None,
        dtype: DTypeLike | None = None,
        requires_grad: bool | None = None,
        *,
        sha256: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        retries: int = RETRIES,
    ) -> Self:
        """Like `from_file`, for what `fetch` gives. A write to the tensor leaves the cache alone.

        On disk it gives the bytes that the file had when it was opened, or raises `OSError`.

        >>> import sys
        >>> Tensor.from_url(sys.executable).dtype
        dtypes.uint8
        """
        file = FrozenFile(
            fetch(url, gunzip=gunzip, sha256=sha256, timeout=timeout, retries=retries)
        )
        element = dtypes.uint8 if dtype is None else to_dtype(dtype)
        count = count_elements("from_url", url, file.size, element)
        tensor = cls._loaded(file, 0, [count], element)
        return moved_to(tensor, device or tensor._device)._marked(requires_grad)
