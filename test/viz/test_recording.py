"""What the trace says of a run."""

import threading

import numpy as np
import pytest

from tinygrad import Context, GlobalCounters, Tensor, TinyJit, Variable, function, nn
from tinygrad.observe import explain
from tinygrad.observe.recorder import ledger, log, sites
from tinygrad.program.base import launched, running
from tinygrad.runtime.interface import allocated, freed
from tinygrad.uop.node import built
from tinygrad.viz import chrome, details, output, peaks

measure_peaks = peaks.measure.__wrapped__


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    """Each trace that would have been written. Only one test measures the peaks."""
    written = []
    monkeypatch.setattr(output, "write", lambda trace, path: written.append(trace))
    monkeypatch.setattr(output, "show", lambda path: None)
    monkeypatch.setattr(peaks, "measure", lambda device: (2e9, 1e9))
    with Context(DEV="CPU"):
        yield written


def lines_of(trace, kernel):
    return [trace["lines"][number] for number in kernel["lines"]]


def texts(trace, kernel):
    return {line["text"] for line in lines_of(trace, kernel)}


def events(trace, kind):
    return [event for event in trace["events"] if event[0] == kind]


def test_every_device_reports_its_runs_kernels_and_copies(device, traces):
    with Context(VIZ=1):
        x = Tensor([1.0, 2.0, 3.0])
        for _ in range(3):
            y = x * 2
            assert y.tolist() == [2, 4, 6]
    (trace,) = traces
    (program,) = trace["programs"]
    assert (trace["ended"], trace["dropped"]) == ("normally", [])
    assert trace["devices"][program["device"]]["name"] == device
    assert program["runs"] == len(events(trace, "run")) == 3
    (product,) = (node for node in program["nodes"] if node["op"] == "mul")
    assert trace["lines"][product["line"]]["text"] == "y = x * 2"
    copies = [event[4] for event in events(trace, "copy")]
    assert (copies[0], copies[-1]) == ("12 bytes in from Python", "12 bytes out to Python")
    if device == "NUMPY":
        assert trace["kernels"] == []
        assert trace["devices"][program["device"]]["peak_flops"] is None
        return
    (kernel,) = trace["kernels"]
    assert (kernel["calls"], kernel["flops"], texts(trace, kernel)) == (3, 3, {"y = x * 2"})
    assert kernel["seconds"] == pytest.approx(sum(e[3] for e in events(trace, "kernel")), abs=1e-6)
    assert kernel["seconds"] > 0 and kernel["ir"] and kernel["name"] in kernel["source"]
    assert bool(kernel["assembly"]) == (device in ("CPU", "C"))


def test_one_kernel_lists_every_line_that_ran_it_the_most_frequent_first(traces):
    x = Tensor([1.0, 2.0, 3.0])
    (x * 2).realize()  # so it was compiled before the recording
    with Context(VIZ=1):
        (x * 3).realize()
        for _ in range(2):
            (x * 4).realize()
    (kernel,) = traces[0]["kernels"]
    found = [line["text"] for line in lines_of(traces[0], kernel)]
    assert found == ["(x * 4).realize()", "(x * 3).realize()"]


def test_a_training_step_names_its_blocks_layers_and_gradients(traces):
    layer, x = nn.Linear(4, 3, bias=False), Tensor(np.ones((2, 4), np.float32))
    layer.weight.realize()

    @function(name="head")
    def head(x):
        return layer(x)

    @TinyJit
    def step(x):
        return head(x).square().sum().gradient(layer.weight)[0]

    with Context(VIZ=1):
        found = [step(x).numpy() for _ in range(3)]
    np.testing.assert_array_equal(found[-1], step(x).numpy())
    (trace,) = traces
    (program,) = trace["programs"]
    assert (program["name"], program["is_jit"], program["runs"]) == ("step", True, 3)
    assert [event[4] for event in events(trace, "trace")] == ["step"]
    assert [event[4] for event in events(trace, "replay")] == [0, 0, 0]
    last = trace["kernels"][program["launches"][-1]["kernel"]]
    gradients = [line for line in lines_of(trace, last) if line["is_gradient"]]
    assert "return layer(x)" in {line["text"] for line in gradients if not line["is_library"]}
    assert any(line["is_library"] and "layers.py" in line["file"] for line in gradients)
    assert last["blocks"] == ["head"]


def test_a_capture_from_before_shows_its_caller_and_is_not_traced_again(traces):
    double, x = TinyJit(lambda x: x * 2), Tensor([1.0, 2.0, 3.0])
    double(x)
    with Context(VIZ=1):
        double(x).realize()
    (trace,) = traces
    assert texts(trace, *trace["kernels"]) == {"double(x).realize()"}
    assert not events(trace, "trace")
    assert "captured before the recording" in trace["dropped"][0]


def test_a_symbolic_replay_keeps_its_lines(traces):
    @TinyJit
    def total(x, n):
        return x[:n].sum()

    x, size = Tensor([1.0, 2.0, 3.0]), Variable("n", 1, 3)
    with Context(VIZ=1):
        assert [total(x, size.bind(n)).item() for n in (2, 3)] == [3, 6]
    (kernel,) = traces[0]["kernels"]
    assert (kernel["calls"], texts(traces[0], kernel)) == (2, {"return x[:n].sum()"})


def test_each_stage_of_a_graph_over_two_devices_has_its_own_lines(traces):
    x = Tensor([1.0, 2.0, 3.0])
    with Context(VIZ=1):
        here = x * 2
        there = here.to("NUMPY").exp().to("CPU")
        there.realize()
    (trace,) = traces
    assert [trace["devices"][e[1]]["name"] for e in events(trace, "run")][:2] == ["CPU", "NUMPY"]
    assert texts(trace, *trace["kernels"]) == {"here = x * 2"}
    (power,) = (n for program in trace["programs"] for n in program["nodes"] if n["op"] == "exp")
    assert trace["lines"][power["line"]]["text"].startswith("there =")
    assert "12 bytes between devices" in [event[4] for event in events(trace, "copy")]


def test_weights_are_packed_once_and_count_as_memory(traces, still_memory):
    weight, x = (Tensor(np.ones(shape, np.float32)) for shape in ((256, 256), (32, 256)))
    product = TinyJit(lambda x: x @ weight.T)
    with Context(VIZ=1):
        for _ in range(3):
            product(x)
    (trace,) = traces
    (program,) = trace["programs"]
    assert [trace["kernels"][each["kernel"]]["calls"] for each in program["launches"]] == [1, 3]
    assert program["runs"] == 3
    live = trace["memory"]["peak"]["live"]
    assert any("packed" in block["label"] and block["bytes"] >= 256 * 256 * 4 for block in live)


def test_the_peak_lists_what_was_live_then(traces, still_memory):
    earlier = Tensor(np.zeros(1 << 20, np.float32))
    with Context(VIZ=1, DEV="NUMPY"):
        first = Tensor(np.zeros(1 << 21, np.float32))
        second = (first + 1).detach().realize()
        del first, second
        later = Tensor(np.zeros((1 << 20) + 1, np.float32))
    (trace,) = traces
    peak = trace["memory"]["peak"]
    found = {
        (block["label"], block["line"] is not None and trace["lines"][block["line"]]["text"][:6])
        for block in peak["live"]
    }
    assert found >= {("float32[2097152]", "first "), ("float32[2097152]", "second")}
    assert (f"float32[{earlier.numel()}], from before the recording", False) in found
    assert later.nbytes() not in [block["bytes"] for block in peak["live"]]
    assert sum(block["bytes"] for block in peak["live"]) == peak["bytes"]


def test_a_replay_under_check_keeps_its_name_and_lines(traces):
    @TinyJit
    def double(x):
        return x * 2

    with Context(VIZ=1, CHECK=1):
        double(Tensor([1.0, 2.0, 3.0]))
    (trace,) = traces
    assert [program["name"] for program in trace["programs"]] == ["double"]
    assert texts(trace, *trace["kernels"]) == {"return x * 2"}


def test_a_compile_is_an_event(traces):
    with Context(VIZ=1, CACHE=0):
        (Tensor(np.ones(1237, np.int16)) ^ 5).realize()
    (compiled,) = events(traces[0], "compile")
    assert compiled[4] == "3 nodes to 1 kernel"


def test_a_long_run_keeps_exact_totals_and_both_ends(traces, monkeypatch):
    monkeypatch.setattr(log, "MAX_EVENTS", 40)
    monkeypatch.setattr(log, "BATCH", 7)
    monkeypatch.setattr(ledger, "MAX_SAMPLES", 40)
    monkeypatch.setattr(ledger, "RESOLUTION", 1 << 60)  # so that even 12 bytes make a sample
    x = Tensor([1.0, 2.0, 3.0])
    with Context(VIZ=1):
        for _ in range(100):
            (x * 2).realize()
        x.numpy()
    (trace,) = traces
    assert trace["kernels"][0]["calls"] == trace["programs"][0]["runs"] == 100
    assert 30 < len(trace["events"]) <= 41 and trace["events"][-1][0] == "copy"
    left_out = 200 - len(events(trace, "run")) - len(events(trace, "kernel"))
    assert f"leaves out {left_out} events" in trace["dropped"][0]
    assert len(trace["memory"]["samples"]) <= 42 and "memory curve" in trace["dropped"][1]


def test_runs_beyond_the_bound_on_sites_still_count(traces, monkeypatch):
    monkeypatch.setattr(sites, "MAX_SITES", 1)
    x = Tensor([1.0, 2.0, 3.0])
    with Context(VIZ=1):
        (x * 2).realize()
        (x * 3).realize()
    assert traces[0]["kernels"][0]["calls"] == 2
    assert traces[0]["dropped"][0].startswith("1 runs have no graph")


@pytest.mark.parametrize("error", [RuntimeError("a bug"), KeyboardInterrupt(), None])
def test_a_graph_that_is_not_explained_loses_no_page_and_hides_no_error(traces, monkeypatch, error):
    def fail(*args):
        raise error

    if error:
        monkeypatch.setattr(explain, "explain_program", fail)
    else:
        monkeypatch.setattr(details, "GRAPHS", (10.0, 1))
    with pytest.raises(KeyError, match="mine"), Context(VIZ=1):
        (Tensor([1.0, 2.0, 3.0]) * 2).realize()
        raise KeyError("mine")
    (trace,) = traces
    assert (trace["ended"], trace["programs"]) == ("KeyError: 'mine'", [])
    assert trace["kernels"][0]["calls"] == len(events(trace, "kernel")) == 1
    assert (repr(error) if error else "1 of 1 programs have no graph") in trace["dropped"][0]


def test_blocks_nest_and_pause_and_see_other_threads(traces, tmp_path):
    x = Tensor([1.0, 2.0, 3.0])

    def run(times):
        for _ in range(times):
            (x * 2).realize()

    with Context(VIZ=1):
        with Context(VIZ=1):
            run(1)
        with Context(VIZ=tmp_path / "inner.html"):
            run(2)
        with Context(VIZ=0):
            run(4)
        thread = threading.Thread(target=run, args=(8,))
        thread.start()
        thread.join()
    assert [trace["kernels"][0]["calls"] for trace in traces] == [2, 11]


def test_a_decorated_generator_is_one_recording(traces):
    @Context(VIZ=1)
    def doubles(x):
        for _ in range(3):
            yield (x * 2).tolist()

    assert list(doubles(Tensor([1.0, 2.0, 3.0]))) == [[2, 4, 6]] * 3
    assert [trace["kernels"][0]["calls"] for trace in traces] == [3]


def test_nothing_listens_afterwards():
    events = built, running, launched, allocated, freed
    with Context(VIZ=1):
        assert all(events)
    assert not any(events)


def test_measuring_the_peaks_leaves_no_mark(traces, monkeypatch, tmp_path):
    monkeypatch.setattr(peaks, "SIZES", (16, 1 << 16))
    monkeypatch.setattr(peaks, "SECONDS", 0)
    monkeypatch.setattr(peaks, "measure", measure_peaks)
    GlobalCounters.reset()
    with Context(VIZ=1), Context(VIZ=tmp_path / "inner.html"):
        (Tensor([1.0, 2.0, 3.0]) * 2).realize()
    inner, outer = traces
    assert inner["devices"][0]["peak_flops"] > 0 < inner["devices"][0]["peak_bytes_per_second"]
    assert len(outer["kernels"]) == GlobalCounters.kernel_count == 1


def test_chromes_format_has_a_slice_for_each_event(traces):
    with Context(VIZ=1):
        (Tensor([1.0, 2.0, 3.0]) * 2).realize()
    (trace,) = traces
    exported = chrome.to_chrome(trace)["traceEvents"]
    slices = {event["cat"]: event for event in exported if event["ph"] == "X"}
    run, kernel = slices["run"], slices["kernel"]
    assert kernel["name"] == trace["kernels"][0]["name"] and __file__ in kernel["args"]["lines"]
    assert kernel["ts"] == pytest.approx(events(trace, "kernel")[0][2] * 1e6, abs=0.1)
    assert run["ts"] <= kernel["ts"] <= run["ts"] + run["dur"]
    counters = [event["args"]["bytes"] for event in exported if event["ph"] == "C"]
    assert counters == [sample[2] for sample in trace["memory"]["samples"]]


def test_a_busy_machine_does_not_lower_the_roof(monkeypatch):
    found = iter([(9.0, 1.0), (2.0, 5.0)])
    monkeypatch.setattr(peaks, "SIZES", (1, 1))
    monkeypatch.setattr(peaks, "_measure_now", lambda *_: next(found))
    with Context(CACHE=1):
        assert [measure_peaks("CPU") for _ in range(2)][1] == (9.0, 5.0)
