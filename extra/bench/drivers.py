"""Start a GPU engine's device, in that engine's process, and say what it is or why it fails."""

from dataclasses import dataclass

from extra.bench.engines import Engine


@dataclass(frozen=True)
class Driver:
    description: str
    is_real_gpu: bool


def start(engine: Engine) -> Driver | str:
    """The driver, or the reason why the engine has to be skipped."""
    if not engine.is_installed:
        return f"{engine.library} is not installed"
    if engine.library == "torch":
        import torch

        if not torch.cuda.is_available():
            return f"PyTorch {torch.__version__} finds no CUDA device"
        return Driver(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, no TF32", True)

    from tinygrad.errors import DeviceError
    from tinygrad.runtime.registry import try_starting

    runtime = try_starting(str(engine.device))
    if isinstance(runtime, DeviceError):
        return str(runtime)
    return Driver(runtime.describe(), runtime.is_real_gpu)
