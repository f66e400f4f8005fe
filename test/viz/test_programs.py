"""What the page shows of a training step's memory, loops, tile kernels and sizes at launch."""

import re

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit, Variable, scan, tile, while_loop
from tinygrad.program import cache
from tinygrad.runtime import pressure
from tinygrad.viz import output, peaks


@pytest.fixture
def record(monkeypatch, visit, tmp_path):
    """Runs a function, and gives the page. `record.trace` is then what that holds."""
    write = output.write

    def record(function, device="CPU"):
        cache.clear()
        for holder in list(pressure.holders):  # such as the arenas that other tests have left
            holder.release()
        with Context(DEV=device, VIZ=tmp_path / "page.html"):
            function()
        assert record.trace["dropped"] == []
        return visit(tmp_path / "page.html")

    def keep(trace, path):
        record.trace = trace
        write(trace, path)

    monkeypatch.setattr(peaks, "measure", lambda device: (2e11, 1e10))
    monkeypatch.setattr(output, "show", lambda path: None)
    monkeypatch.setattr(output, "write", keep)
    return record


def ones(*shape):
    return Tensor(np.ones(shape, np.float32))


def check_row(page, expect, trace, name, calls, flops, nbytes):
    """Of the one kernel whose name matches. `flops` and `nbytes` are those of all its calls."""
    (kernel,) = (kernel for kernel in trace["kernels"] if re.match(name, kernel["name"]))
    assert (kernel["flops"] * calls, kernel["bytes"] * calls) == pytest.approx((flops, nbytes))
    row = page.locator("#kernels tbody tr", has_text=kernel["name"])
    expect(row.locator("td").nth(3)).to_have_text(str(calls))
    shown = [float(row.locator("td").nth(column).inner_text()) for column in (5, 6)]
    assert shown == pytest.approx([n / kernel["seconds"] / 1e9 for n in (flops, nbytes)], abs=0.051)
    return row


def test_the_peak_lists_the_activations_and_gradients_in_the_arena(record, expect):
    @TinyJit
    def step(x, first, second):
        hidden = (x @ first).tanh()
        out = hidden @ second
        return out.square().sum().gradient(first, second)

    page = record(lambda: step(ones(512, 8), ones(8, 96), ones(96, 40)))
    activation = page.locator("#live tr", has_text="float32[512, 96], a temporary of step")
    expect(activation.filter(has_not_text="gradient")).to_contain_text("hidden = (x @ first)")
    expect(
        page.locator("#live tr", has_text="a temporary").filter(has_text="gradient")
    ).not_to_have_count(0)
    expect(page.locator("#live")).not_to_contain_text("the arena")
    peak = record.trace["memory"]["peak"]
    assert sum(block["bytes"] for block in peak["live"]) == peak["bytes"]


@pytest.mark.slow
def test_each_step_of_a_scan_is_a_call_and_what_it_stacks_has_a_shape(
    record, expect, compiled_device
):
    def run():
        for length in (5, 9, 20):
            _, rows = scan(lambda h, _: (h @ w, h), ones(16, 24), length=length)
            rows.max().item()

    with Context(DEV=compiled_device):
        w = ones(24, 24)
    page = record(run, compiled_device)
    flops, nbytes = 34 * 2 * 16 * 24 * 24, 34 * 4 * (2 * 16 * 24 + 24 * 24)
    row = check_row(page, expect, record.trace, "contract", 34, flops, nbytes)
    expect(row).to_contain_text("5 to 20 steps")
    expect(page.locator("#live tr", has_text="float32[20, 16, 24]")).to_contain_text("= scan(")
    row.get_by_role("link").click()
    page.get_by_role("link", name="Show in the graph").click()
    expect(page.locator("#details")).to_contain_text("run once for each step")
    page.locator("#launches a").nth(2).click()
    expect(page.locator("#details")).to_contain_text("belongs to the loop in kernel 2")


def test_each_step_of_a_while_loop_is_a_call(record, expect, compiled_device):
    @TinyJit
    def run(count, x, w):
        return while_loop(lambda c: c[0] > 0, lambda c: (c[0] - 1, c[1] @ w), (count, x))[1]

    page = record(
        lambda: [run(Tensor(n), ones(16, 24), ones(24, 24)) for n in (7, 0, 3)], compiled_device
    )
    flops, nbytes = 10 * 2 * 16 * 24 * 24, 10 * 4 * (2 * 16 * 24 + 24 * 24)
    row = check_row(page, expect, record.trace, "contract", 10, flops, nbytes)
    expect(row).to_contain_text("0 to 7 steps")


def test_a_generalised_program_is_one_and_counts_each_calls_size(record, expect):
    page = record(lambda: [(ones(n, 32) @ ones(32, 48)).realize() for n in (50, 70, 200, 130)])
    nbytes = 4 * (400 * (32 + 48) + 3 * 32 * 48)
    row = check_row(page, expect, record.trace, "contract_n", 3, 400 * 2 * 32 * 48, nbytes)
    expect(row).to_contain_text("s0 = 70 to 200")
    page.keyboard.press("2")
    expect(page.locator("option")).to_have_count(2)
    expect(page.locator("option", has_text="float32[s0, 32]")).to_contain_text("3 runs")


def test_a_variable_counts_at_its_true_values(record, expect):
    x, w, size = ones(4096, 32), ones(32, 48), Variable("n", 1, 4096)

    @TinyJit
    def project(n):
        return (x[:n] @ w).contiguous().max(0)

    page = record(lambda: [project(size.bind(n)) for n in (70, 200, 130)])
    nbytes = 4 * (400 * (32 + 48) + 3 * 32 * 48)
    row = check_row(page, expect, record.trace, "contract", 3, 400 * 2 * 32 * 48, nbytes)
    expect(row).to_contain_text("x[:n] @ w")
    expect(page.locator(".tile", has_text="JIT replays")).to_contain_text("3 replays")
    expect(page.locator("#live")).to_contain_text("float32[200, 48], a temporary of project")


def test_a_result_of_a_variable_size_has_its_line(record, expect):
    x, size = ones(4096, 32), Variable("n", 1, 4096)

    def run():
        powers = x[: size.bind(9)].exp()
        powers.realize()

    page = record(run)
    expect(page.locator("#kernels")).to_contain_text("powers = x[")
    expect(page.locator("#live tr", has_text="powers = x[")).to_contain_text("float32[4096, 32]")


def test_decoding_counts_the_keys_that_it_sees(record, expect):
    q, k, v, size = ones(4, 1, 64), ones(4, 512, 64), ones(4, 512, 64), Variable("n", 1, 512)
    decode = TinyJit(lambda n: q.scaled_dot_product_attention(k[:, :n], v[:, :n]))
    page = record(lambda: [decode(size.bind(n)) for n in (10, 20, 60)])
    flops, nbytes = 90 * 4 * 4 * 64, 4 * 2 * 4 * 64 * (90 + 3)
    expect(check_row(page, expect, record.trace, "attend", 3, flops, nbytes)).to_contain_text(
        "10 to 60 keys"
    )


@tile.kernel
def partial_product(a, b):
    out = tile.empty(len(a), b.shape[1])
    for i in tile.parallel(len(a)):
        total = tile.zeros(i, b.shape[1])
        for k in tile.sequential(i.end):
            total += a[i, k] @ b[k]
        out[i] = total
    return out


def test_a_tile_kernel_has_its_name_and_counts_the_blocks_that_it_visits(record, expect):
    results = []
    page = record(lambda: results.append(partial_product(ones(300, 300), ones(300, 8)).numpy()))
    products = results[0].sum()  # of ones, so each adds 1
    assert products < 300 * 300 * 8
    (kernel,) = record.trace["kernels"]
    assert kernel["flops"] == 2 * products + 300 * 8 + 2  # with the sums, and `i.end`
    expect(page.locator("#kernels td.clip")).to_have_text(re.compile(r"tile_.* partial_product"))
    page.keyboard.press("2")
    expect(page.locator("#details")).to_contain_text("tile partial_product")


def test_a_tile_loop_whose_bound_is_data_claims_no_rate(record, expect):
    @tile.kernel
    def first_rows(x, count):
        out = tile.empty(x.shape[1])
        for j in tile.parallel(x.shape[1]):
            total = tile.zeros(j)
            for i in tile.sequential(count[0]):
                total += x[i, j].sum(0)
            out[j] = total
        return out

    page = record(lambda: first_rows(ones(40, 8), Tensor([3, 4])).realize())
    unknown = page.locator("#kernels tr", has_text="first_rows").locator("abbr").first
    expect(unknown).to_have_attribute("title", re.compile("depends on data"))


def test_a_kernel_with_no_work_at_these_sizes_leaves_the_graph_whole(record, expect):
    x, size = ones(1 << 17), Variable("n", 1, 1 << 17)
    page = record(lambda: x[: size.bind(9)].sum().item())  # the sum has no whole chunk
    page.keyboard.press("2")
    page.locator("#launches a", has_text="not launched").click()
    expect(page.locator("#details")).to_contain_text(".sum().item()")
