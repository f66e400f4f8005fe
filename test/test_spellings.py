"""What programs that were written for tinygrad rely on, beside the ops."""

import warnings

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, UOp, Variable, dtypes, helpers, nn, tile, vmap


def test_keywords():
    x = Tensor.arange(6.0)
    assert x.reshape(shape=(2, -1)).permute(order=(1, 0)).tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises(TypeError, match="reshape"):
        x.reshape(6, shape=(6,))
    assert x.clone(device="CPU:1").add_(1).device == "CPU:1"
    assert x.clone(device=x.device).add_(1)[0].item() == x[0].item() + 1
    y = x.linear(Tensor.ones(6, 1), Tensor([1.0]), dtype=dtypes.half)
    assert (y.dtype, y.tolist()) == (dtypes.half, [16])


def test_consuming_a_state_takes_out_only_what_was_loaded():
    layer, state = nn.Linear(1, 1), {"weight": Tensor([[2.0]]), "bias": Tensor([1.0, 1.0])}
    with pytest.raises(RuntimeError):
        nn.state.load_state_dict(layer, state, consume=True)
    state |= {"bias": Tensor([1.0]), "other.weight": Tensor([0.0])}
    with pytest.warns(UserWarning, match="other"):
        nn.state.load_state_dict(layer, state, consume=True, realize=False)
    assert (list(state), layer(Tensor([3.0])).item()) == (["other.weight"], 7)


def test_a_list_that_holds_tensors_slices_or_none_indexes_as_a_tuple():
    x, rows, columns = Tensor.arange(12).reshape(3, 4).clone(), Tensor([0, 2]), Tensor([1, 3])
    assert x[[rows, columns]].tolist() == [1, 11]
    assert x[[slice(1, None), None, 0]].tolist() == [[4], [8]]
    assert x[[0, 2]].shape == (2, 4)
    x[[rows, columns]] = 0
    assert x.sum().item() == 66 - 12


def test_images_of_bytes_stay_bytes_and_unpooling_reads_only_the_images_size():
    edge = Tensor([[[[0, 0, 255, 255]]]], dtype="uint8").interpolate((1, 8), "bicubic")
    assert (edge.dtype, edge.flatten().tolist()) == (
        dtypes.uint8,
        [0, 0, 0, 58, 197, 255, 255, 255],
    )
    best, places = Tensor.ones(1, 2, 5, 5).max_pool2d(return_indices=True)
    assert best.max_unpool2d(places, output_size=(1, 64, 5, 5)).shape == (1, 2, 5, 5)


def test_a_bound_variable_is_a_uop_and_an_int_is_not():
    assert isinstance(Variable("n", 1, 8).bind(3) + 1, UOp) and not isinstance(3, UOp)


def test_print_shows_values_and_in_a_trace_the_shape(capsys):
    x, show = Tensor.arange(2000.0), lambda x: print(x) or x + 1
    assert f"{x}" == str(x) == str(np.arange(2000, dtype="float32"))
    TinyJit(show)(x), vmap(show)(x)
    assert [line[:12] for line in capsys.readouterr().out.splitlines()] == [
        "<Tensor (200",
        "<Tensor () f",
    ]


@pytest.mark.parametrize("name", ["DEBUG", "BEAM", "JIT", "TRAINING", "WINO"])
def test_a_jitted_body_that_reads_a_setting_replays_and_follows_it(name, capsys):
    view, x = getattr(helpers, name), Tensor([1.0], "NUMPY")

    @TinyJit
    def body(x):
        print("traced")
        return x * (3 if view >= 2 else 5)

    with warnings.catch_warnings(action="error"):
        for level, expected in ((1, 5), (2, 3), (1, 5)):
            with Context(**{name: level}):
                assert view == view.value == level and view and view < 3
                assert [body(x).item() for _ in range(3)] == [expected] * 3
    assert capsys.readouterr().out.splitlines().count("traced") <= 3


@pytest.mark.parametrize("device", ["CPU"], indirect=True)
def test_winograd_can_be_forbidden(device, capsys):
    x, w, results = Tensor.randn(2, 32, 16, 16).realize(), Tensor.randn(32, 32, 3, 3).realize(), []
    for is_allowed in (1, 0):
        with Context(WINO=is_allowed, DEBUG=3):
            results.append(x.conv2d(w, padding=1).numpy())
        assert ("winograd" in "".join(capsys.readouterr()).lower()) == is_allowed
    np.testing.assert_allclose(*results, atol=1e-3)


def test_profiling_prints_where_the_time_went(capsys):
    with helpers.Profiling():
        Tensor([1.0]).tolist()
    assert "(tolist)" in capsys.readouterr().out


def test_a_marker_reaches_the_viewer(tmp_path):
    with Context(VIZ=tmp_path / "run.json"):
        helpers.profile_marker("second epoch")
        (Tensor([1.0]) + 1).realize()
    assert "mark: second epoch" in (tmp_path / "run.json").read_text()


def test_an_error_names_a_tensor_by_its_shape_and_does_not_compute_it():
    x = Tensor([1, 2]) + 1
    for call in (lambda: [0][x], lambda: tile.sequential(x)):
        with pytest.raises((TypeError, RuntimeError), match=r"not <Tensor \(2,\) int32"):
            call()
    assert x.schedule()


@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_a_tensor_that_holds_no_weight_file_is_named_by_its_shape(dtype):
    with pytest.raises(Exception, match=rf"<Tensor \(3,\) {dtype}"):
        nn.state.safe_load(Tensor([1, 2, 3], dtype=dtype))
