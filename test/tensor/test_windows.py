"""Random strides, dilations and paddings of convolution and pooling, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tinygrad import Context, Tensor


def random_call(name, rank, rng):
    """The arrays and the keywords."""

    def per_axis(low, high):
        return tuple(rng.integers(low, high, rank).tolist())

    kernel, groups = per_axis(1, 4), int(rng.integers(1, 3))
    arrays = [rng.standard_normal((2, 2, *per_axis(5, 9)))]
    options = {"stride": per_axis(1, 4), "padding": per_axis(0, np.array(kernel) // 2 + 1)}
    if name != "avg_pool":
        options["dilation"] = per_axis(1, 3)
    if name == "conv":
        arrays.append(rng.standard_normal((4, 2 // groups, *kernel)))
    elif name == "conv_transpose":
        arrays.append(rng.standard_normal((2, 3, *kernel)))
        options["output_padding"] = per_axis(0, np.maximum(options["stride"], options["dilation"]))
    if "conv" in name:
        return arrays, {**options, "groups": groups}
    flag = "return_indices" if name == "max_pool" else "count_include_pad"
    ceil_mode, is_set = (rng.random(2) < 0.5).tolist()
    return arrays, {**options, "kernel_size": kernel, "ceil_mode": ceil_mode, flag: is_set}


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", ["conv", "conv_transpose", "max_pool", "avg_pool"])
@pytest.mark.parametrize(("on", "count"), [("NUMPY", 20), ("CPU", 2)])
def test_values_and_gradients_match_pytorch(on, count, name, rank):
    rng = np.random.default_rng(rank)
    for _ in range(count):
        arrays, options = random_call(name, rank, rng)
        theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
        expected = as_tuple(getattr(F, f"{name}{rank}d")(*theirs, **options))
        expected += torch.autograd.grad(expected[0].square().sum(), theirs)
        with Context(DEV=on):
            ours = [Tensor(array) for array in arrays]
            found = as_tuple(getattr(Tensor, f"{name}2d")(*ours, **options))
            found += tuple(found[0].square().sum().gradient(*ours))
        for a, b in zip(found, expected, strict=True):
            np.testing.assert_allclose(a, b.detach(), atol=1e-9, err_msg=str(options))
