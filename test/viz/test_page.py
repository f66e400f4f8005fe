"""The page, as a reader uses it."""

import itertools
import json
import re
import runpy

import numpy as np
import pytest

from tinygrad import Context, Tensor, TinyJit
from tinygrad.observe.recorder import log
from tinygrad.viz import chrome, output, peaks

VIEWS = ("Where did the time go?", "What was fused?", "What did the compiler do?")
HOSTILE = "</script><img src=x onerror=alert(1)><!-- \"' ${x} $style &amp; 名前 שלום 🙂"
PICTURE = "canvas => canvas.toDataURL()"


@pytest.fixture(scope="module", autouse=True)
def quick_and_quiet():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(peaks, "measure", lambda device: (2e11, 1e10))
        patch.setattr(output, "show", lambda path: None)
        yield


def ones(*shape):
    return Tensor(np.ones(shape, np.float32))


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, quick_and_quiet):
    """The path of a page, and the trace in it."""
    path, traces, write = tmp_path_factory.mktemp("viz") / "page.html", [], output.write

    @TinyJit
    def classify(x, w):
        hidden = (x @ w).relu()
        return hidden.contiguous().softmax()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(output, "write", lambda trace, to: (traces.append(trace), write(trace, to)))
        with Context(DEV="CPU", VIZ=path):
            x, w = ones(64, 32), ones(32, 48)
            for _ in range(5):
                classify(x, w).numpy()
            (x + 1).realize()
    return path, traces[0]


@pytest.fixture
def page(visit, recorded):
    return visit(recorded[0])


def open_product(page, stage):
    page.locator("#kernels").get_by_role("link", name="contract").click()
    page.locator("#stages").get_by_role("link", name=stage).click()


@pytest.mark.slow
def test_the_table_sorts_and_searches_and_a_reload_keeps_both(page, expect):
    rows, calls = page.locator("#kernels tbody tr"), page.locator("#kernels td:nth-child(4)")
    expect(rows).to_have_count(3)
    page.get_by_role("button", name="Calls").click()
    expect(calls).to_have_text(["5", "5", "1"])
    page.get_by_role("button", name="Calls").click()
    expect(calls).to_have_text(["1", "5", "5"])
    page.get_by_role("searchbox").fill("X @ W")
    for _ in range(2):
        expect(rows).to_have_text([re.compile(r"contract.*test_page.py:\d+ .*hidden = \(")])
        expect(page.locator("[aria-sort=ascending]")).to_have_text("Calls")
        page.reload()


def test_the_plots_show_the_kernels_and_the_peak(page, expect):
    expect(page.locator(".tile", has_text="JIT replays")).to_contain_text("5 replays")
    expect(page.locator("#memory .peak")).to_have_count(1)
    expect(page.locator("#live")).to_contain_text("float32[32, 48]")
    expect(page.locator("#roofline")).to_contain_text("200 GFLOP/s and 10 GB/s")
    expect(page.locator("#roofline circle")).to_have_count(3)
    page.locator("#roofline a[aria-label^=contract] circle").dispatch_event("click")
    expect(page.locator("#name")).to_contain_text("contract")


def test_the_timeline_names_what_is_under_the_pointer_and_zooms(visit, recorded, expect):
    path, trace = recorded
    _, _, start, seconds, _ = next(event for event in trace["events"] if event[0] == "trace")
    page = visit(path, f"span={start}_{seconds}")
    timeline, span = page.locator("#timeline"), page.locator("#span")
    expect(timeline).to_have_attribute("aria-label", re.compile("JIT replays.*copies.*kernels"))
    timeline.hover(position={"x": 700, "y": 35})
    expect(page.locator("#tip")).to_contain_text("classify")
    before = span.inner_text()
    with page.expect_navigation():
        page.keyboard.press("+")
    zoomed = span.inner_text()
    page.reload()
    expect(span).to_have_text(zoomed)
    assert zoomed != before


def test_the_graph_says_what_was_fused_and_why_it_was_cut(page, expect):
    open_product(page, "Spec")
    page.get_by_role("link", name="Show in the graph").click()
    details = page.locator("#details")
    expect(page.locator("#launches a")).to_have_text([re.compile("contract"), re.compile("reduce")])
    expect(details).to_contain_text("reduce kernels cannot join contract kernels")
    details.get_by_role("link", name="contract (").click()
    expect(details.locator("h2")).to_contain_text("contract ((")
    expect(details).to_contain_text("float32[64, 48]")
    expect(details).to_contain_text("hidden = (x @ w).relu()")
    other = page.locator("option", has_text="test_page.py").get_attribute("value")
    page.get_by_label("Program").select_option(other)
    expect(details).to_contain_text("It is a result")
    expect(details).to_contain_text("(x + 1).realize()")
    size = page.locator("#graph").bounding_box()  # its two layers are centred; aim at the second
    page.locator("#graph").click(position={"x": size["width"] / 2, "y": size["height"] / 2 + 35})
    expect(details.locator("h2")).to_have_text("add")
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_contain_text("map")


@pytest.mark.slow
def test_the_graph_pans_and_zooms_and_a_reload_keeps_the_place(page, expect):
    page.get_by_role("link", name=VIEWS[1]).click()
    graph, pictures = page.locator("#graph"), []
    graph.hover()

    def drag():
        page.mouse.down()
        page.mouse.move(650, 400)
        page.mouse.up()

    for move in (lambda: page.get_by_label("Zoom in").click(), lambda: (graph.hover(), drag())):
        with page.expect_navigation():
            move()
        page.evaluate("new Promise(requestAnimationFrame)")
        pictures.append(graph.evaluate(PICTURE))
    assert pictures[0] != pictures[1]
    camera = "current.view.drawing.camera"
    before = page.evaluate(camera)
    page.reload()
    expect(page.locator("#details h2")).to_be_visible()
    assert page.evaluate(camera) == before


def test_rewrites_are_stepped_through_with_both_sides(page, expect):
    open_product(page, "Rewrites")
    expect(page.locator("#rule")).to_have_text("simplify / expand_composite")
    expect(page.locator("#before .removed")).to_contain_text(["relu"])
    expect(page.locator("#after .added").last).to_contain_text("max(")
    page.keyboard.press("n")
    expect(page.locator("#rule")).to_have_text("lower / contract")
    page.locator("#steps").get_by_role("link", name="join_producer").click()
    page.reload()
    expect(page.locator("#rule")).to_have_text("fuse / join_producer")
    page.go_back()
    expect(page.locator("#rule")).to_have_text("lower / contract")


def test_each_listing_is_the_whole_text_and_is_highlighted(page, recorded, expect):
    (kernel,) = (each for each in recorded[1]["kernels"] if "contract" in each["name"])
    open_product(page, "Plan")
    expect(page.locator("#plan")).to_have_text(kernel["plan"])
    for title in ("Spec", "Kernel IR", "Source", "Assembly"):
        page.locator("#stages").get_by_role("link", name=title).click()
        expect(page.locator("#stages [aria-current]")).to_contain_text(title)
        text = kernel[title.split()[-1].lower()]
        assert page.locator("#stage .line").all_text_contents() == text.split("\n")
        assert page.locator("#stage .keyword").count() > 0


def test_each_device_shows_its_source(compiled_device, visit, expect, tmp_path):
    language, word = {
        "CPU": ("LLVM", "define"),
        "C": ("C", "void"),
        "CL": ("OpenCL", "kernel"),
        "VULKAN": ("SPIR-V", "OpEntryPoint"),
        "CUDA": ("CUDA", "__global__"),
    }[compiled_device]
    with Context(VIZ=(path := tmp_path / "page.html")):
        (ones(3) * 2).tolist()
    page = visit(path, "view=kernel&stage=source")
    expect(page.locator("#stages [aria-current]")).to_have_text(f"Source ({language})")
    expect(page.locator("#stage")).to_contain_text(word)
    page.keyboard.press("]")
    on_cpu = compiled_device in ("CPU", "C")
    expect(page.locator("#stage")).to_contain_text("ret" if on_cpu else "no assembly")


def test_the_plan_lists_the_candidates_of_a_search(visit, expect, tmp_path):
    with Context(DEV="CPU", BEAM=1, BEAM_SECONDS=0.5, VIZ=(path := tmp_path / "page.html")):
        (ones(96, 100) @ ones(100, 80)).realize()
    page = visit(path)
    open_product(page, "Plan")
    expect(page.locator("#trials tbody tr").first).to_contain_text(re.compile(r"\d [µm]s.*default"))


def test_keys_reach_every_view_and_the_theme_is_kept(page, recorded, expect):
    names = [kernel["name"] for kernel in recorded[1]["kernels"]]
    for key in ("j", "j", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#name")).to_have_text(names[1])
    page.keyboard.press("k")
    expect(page.locator("#name")).to_have_text(names[0])
    for key in "213":
        page.keyboard.press(key)
        expect(page.locator("#views [aria-current]")).to_contain_text(VIEWS[int(key) - 1])
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("header")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.keyboard.press("t")
    page.reload()
    expect(page.locator("header")).to_have_css("background-color", "rgb(24, 28, 37)")


def test_the_saved_trace_is_the_one_that_python_writes(page, recorded):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save trace").click()
    saved, written = json.loads(download.value.path().read_text()), chrome.to_chrome(recorded[1])
    for trace in (saved, written):
        trace["traceEvents"].sort(key=lambda event: event["ph"])
    assert saved == written


@pytest.mark.parametrize("view", ["time", "graph", "kernel", "constructor"])
def test_an_address_from_another_run_opens_the_view(visit, recorded, expect, view):
    fields = "kernel=99&program=-1&launch=x&node=1e9&step=99&stage=__proto__&at=1_NaN&span=_&sort=x"
    page = visit(recorded[0], f"view={view}&{fields}")
    expect(page.locator("main")).to_contain_text("contract")


def test_users_text_stays_text(visit, expect, tmp_path):
    script = tmp_path / "<img src=x onerror=alert(1)> \"' 名前.py"
    line = f"return x * 2  # {HOSTILE}"
    script.write_text(
        "from tinygrad import Tensor, TinyJit, Variable, function\n"
        "@function(name=NAME)\n"
        f"def double(x):\n    {line}\n"
        "def step(x):\n    return double(x).sum()\n"
        "step.__qualname__ = NAME\n"
        "size = Variable(NAME, 1, 4).bind(3)\n"
        "TinyJit(step)(Tensor([1.0, 2.0, 3.0, 4.0])[:size]).item()\n"
        "raise ValueError(NAME + '\\udc80')\n",
        encoding="utf-8",
    )
    path = script.with_suffix(".html")
    with pytest.raises(ValueError, match="script"), Context(DEV="CPU", VIZ=path):
        runpy.run_path(str(script), {"NAME": HOSTILE})
    page = visit(path)
    expect(page.locator("#ended")).to_contain_text(f"ValueError: {HOSTILE}")
    expect(page.locator("#kernels td.clip", has_text=HOSTILE)).to_have_count(1)
    page.get_by_role("searchbox").fill(HOSTILE)
    page.locator("#kernels tbody a").click()
    for where in (".origins", "#details"):
        expect(page.locator(where)).to_contain_text(f"{script.name}:4{line}")
        assert page.locator("img").count() == 0
        page.get_by_role("link", name=re.compile("Show in the graph|→")).click()
    page.go_back()
    expect(page.get_by_label("Program")).to_contain_text(HOSTILE)


@pytest.mark.parametrize(("device", "reason"), [("CPU", "lazy"), ("NUMPY", "interprets")])
def test_a_run_with_no_kernels_says_so(visit, expect, tmp_path, device, reason):
    with Context(DEV=device, VIZ=(path := tmp_path / "page.html")):
        if device == "NUMPY":
            (ones(3) * 2).tolist()
    page = visit(path)
    for view in VIEWS:
        page.get_by_role("link", name=view).click()
        expect(page.locator("#views [aria-current]")).to_contain_text(view)
        has_graph = (device, view) == ("NUMPY", VIEWS[1])
        wanted = "no kernel" if has_graph else re.compile(f"No kernels ran.*{reason}")
        expect(page.locator("main")).to_contain_text(wanted)
        for key in ("j", "n", "]", "+", "/", "Escape"):
            page.keyboard.press(key)


def test_an_interrupted_long_run_says_what_it_dropped(visit, expect, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "MAX_EVENTS", 20)
    path = tmp_path / "page.html"
    with pytest.raises(KeyboardInterrupt), Context(DEV="CPU", VIZ=path):
        for _ in range(50):
            (ones(3) * 2).tolist()
        raise KeyboardInterrupt
    page = visit(path)
    expect(page.locator("#ended")).to_contain_text("interrupted")
    expect(page.locator("#dropped")).to_contain_text("The timeline leaves out")
    expect(page.locator("#kernels td:nth-child(4)")).to_have_text("50")
    expect(page.locator(".tile", has_text="Copying")).to_contain_text("≥")


def test_slices_on_a_track_never_overlap_in_part(visit, tmp_path):
    step = TinyJit(lambda x: [x := (x @ x).tanh() for _ in range(20)][-1])
    with Context(DEV="CPU", VIZ=tmp_path / "page.html"), Context(VIZ=tmp_path / "trace.json"):
        for _ in range(10):
            step(ones(8, 8)).numpy()
    page = visit(tmp_path / "page.html")
    with page.expect_download() as download:
        page.get_by_role("button", name="Save trace").click()
    for path in (download.value.path(), tmp_path / "trace.json"):
        slices = [x for x in json.loads(path.read_text())["traceEvents"] if x["ph"] == "X"]
        assert len(slices) > 200
        for a, b in itertools.permutations(slices, 2):
            cuts_in = a["ts"] < b["ts"] < a["ts"] + a["dur"] < b["ts"] + b["dur"]
            assert not (cuts_in and a["tid"] == b["tid"])


def test_the_page_says_why_a_function_was_traced_again(visit, expect, tmp_path):
    @TinyJit
    def double(x):
        return x * 2

    with Context(DEV="CPU", VIZ=tmp_path / "page.html"):
        double(ones(3)).numpy()
        double(ones(3, 2)).numpy()
    page = visit(tmp_path / "page.html")
    expect(page.locator(".tile", has_text="Tracing")).to_contain_text("2 traces")
    expect(page.locator("#repeats")).to_contain_text(
        re.compile(r"double was traced again 1 time.*\(3, 2\)")
    )
    page.keyboard.press("2")
    for name in ("double on float32[3]", "double on float32[3, 2]"):
        expect(page.locator("option", has_text=name)).to_have_count(1)


def test_a_script_that_is_edited_while_it_runs_is_quoted_as_it_ran(visit, expect, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import pathlib\nfrom tinygrad import Context, Tensor\n"
        f"with Context(DEV='CPU', VIZ={str(tmp_path / 'page.html')!r}):\n"
        "    pathlib.Path(__file__).write_text('other = 1\\n' * 9)\n"
        "    (Tensor([1.0, 2.0]) * 3).realize()\n"
    )
    runpy.run_path(str(script), run_name="__main__")
    expect(visit(tmp_path / "page.html").locator("#kernels")).to_contain_text("2.0]) * 3")


def test_a_script_that_was_edited_before_the_recording_is_not_quoted(visit, expect, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import pathlib\nfrom tinygrad import Context, Tensor\n"
        "pathlib.Path(__file__).write_text('other = 1\\n' * 9)\n"
        f"with Context(DEV='CPU', VIZ={str(tmp_path / 'page.html')!r}):\n"
        "    (Tensor([1.0, 2.0]) * 3).realize()\n"
    )
    runpy.run_path(str(script), run_name="__main__")
    page = visit(tmp_path / "page.html")
    expect(page.locator("#kernels .origin")).to_have_text("script.py:5")
    expect(page.locator("#dropped")).to_contain_text("script.py, which was edited")


def test_the_time_of_a_trace_leaves_out_its_compile(recorded, visit, expect, tmp_path):
    events = [("trace", 0, 1.0, 5.0, "f"), ("compile", 0, 2.0, 3.0, "a"), ("compile", 0, 7, 1, "b")]
    output.write({**recorded[1], "events": events}, tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    expect(page.locator(".tile", has_text="Tracing").locator("b")).to_have_text("2 s")
    expect(page.locator(".tile", has_text="Compiling").locator("b")).to_have_text("4 s")


def test_a_link_names_its_kernel_in_another_report(page, recorded, visit, expect, tmp_path):
    page.locator("#kernels").get_by_role("link", name="map").click()
    expect(page.locator("#name")).to_contain_text("map")
    address, name = page.url.partition("#")[2], page.locator("#name").inner_text()
    kernels = recorded[1]["kernels"]
    fewer = {**recorded[1], "programs": [], "events": []}
    for wanted in (True, False):
        own = [x | {"program": None} for x in kernels[::-1] if wanted or x["name"] != name]
        output.write(fewer | {"kernels": own}, path := tmp_path / f"{wanted}.html")
        report = visit(path, address).locator(".report")
        expect(report).to_contain_text(name + "CPU" if wanted else "This run has no kernel")


def test_code_that_was_left_out_is_said_to_be(recorded, visit, expect, tmp_path):
    kernels = [kernel | {"assembly": None} for kernel in recorded[1]["kernels"]]
    output.write({**recorded[1], "kernels": kernels}, tmp_path / "page.html")
    page = visit(tmp_path / "page.html", "view=kernel&stage=assembly")
    expect(page.locator("#stage")).to_contain_text("left out of the page")


def test_a_kernel_shows_its_share_of_the_limit_and_its_dot_is_marked(page, recorded, expect):
    kernel = next(x for x in recorded[1]["kernels"] if x["name"].startswith("map"))
    share = kernel["bytes"] / 1e10 / kernel["seconds"]
    expect(page.locator("#kernels tr", has_text=kernel["name"])).to_contain_text(
        f"{share:.0%} memory"
    )
    page.keyboard.press("j")
    first = recorded[1]["kernels"][0]["name"]
    expect(page.locator("#roofline [aria-current]")).to_have_attribute("aria-label", first)
    page.locator("#roofline a[aria-label^=map]").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_text(kernel["name"])


def test_keys_choose_events_open_what_was_found_and_scroll(page, recorded, expect):
    for _ in range(2):
        page.keyboard.press("n")
    expect(page.locator("#event")).to_contain_text(f"{recorded[1]['events'][1][0]} of ")
    page.keyboard.press("j")
    page.get_by_role("searchbox").fill("map_")
    for _ in range(2):
        page.keyboard.press("Enter")
    expect(page.locator("#name")).to_contain_text("map_")
    page.locator("#kernel-list").get_by_role("link", name="contract").click()
    expect(page.locator("#name")).to_contain_text("contract")  # else the tabs are the last kernel's
    page.locator("#stages").get_by_role("link", name="Source").click()
    expect(page.locator("#stages [aria-current]")).to_contain_text("Source")
    expect(page.locator("#kernel-list a[tabindex='0']")).to_have_count(1)
    page.keyboard.press("PageDown")
    expect(page.locator("#stage")).not_to_have_js_property("scrollTop", 0)
    page.keyboard.press("t")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    expect(page.locator("#stage")).not_to_have_js_property("scrollTop", 0)


def test_the_first_view_is_found_as_it_was_left(page, expect):
    page.set_viewport_size({"width": 1400, "height": 500})
    page.get_by_role("searchbox").fill("contract")
    expect(page.locator("#kernels tbody tr")).to_have_count(1)
    page.locator("main").evaluate("main => main.scrollTop = 200")
    page.get_by_role("link", name=VIEWS[1]).click()
    page.locator("#launches").get_by_role("link", name="contract").click()
    expect(page.locator("#details .cut")).to_contain_text(re.compile(r"read by .*reduce"))
    page.get_by_role("link", name=VIEWS[0]).click()
    expect(page.get_by_role("searchbox")).to_have_value("contract")
    expect(page.locator("main")).to_have_js_property("scrollTop", 200)
