"""The account of a program that the viewer and DEBUG give."""

import pytest

from tinygrad import Context, Device, Tensor
from tinygrad.observe.explain import assembly, explain_program, kernel_ir
from tinygrad.program.cache import program_for
from tinygrad.runtime.registry import runtime_for
from tinygrad.uop.graph_key import key_of, pending


def two_layers():
    x, w = Tensor.ones(40, 32).realize(), Tensor.ones(32, 32).realize()
    return [((x @ w).relu() @ w).softmax()]


def convolution_gradients():
    x, w = Tensor.ones(2, 16, 24, 24).realize(), Tensor.ones(16, 16, 3, 3).realize()
    return x.conv2d(w, padding=1).max_pool2d().sum().gradient(x, w)


def explained(tensors):
    roots = [tensor.uop for tensor in tensors]
    graph_key, _ = key_of(pending(roots), roots, {})
    target = runtime_for(Device.DEFAULT).target()
    return graph_key, target, explain_program(graph_key, target)


def test_nodes_name_their_kernels_and_the_reasons_for_their_cuts():
    graph_key, _, account = explained(two_layers())
    nodes = account["nodes"]
    first, second = (node for node in nodes if node["op"] == "contract")
    relu = next(node for node in nodes if node["op"] == "max")
    assert (first["launches"], relu["launches"], second["launches"]) == ([0], [0], [1])
    assert first["cut"] is None
    assert "a product reads each of its elements" in relu["cut"]
    assert "reduce kernels cannot join contract kernels" in second["cut"]
    assert nodes[-1]["cut"] == "it is a result"
    assert graph_key.nodes[relu["origin"]][1][0].name == "relu"


def test_steps_lead_from_the_graph_to_the_spec():
    launch = explained(two_layers())[2]["launches"][0]
    rules = [step["rule"] for step in launch["steps"]]
    assert rules == ["expand_composite", "contract", "map", "join_producer", "drop_dead_stores"]
    assert "composite(" in launch["steps"][0]["before"] and "max(" in launch["steps"][0]["after"]
    assert launch["steps"][-1]["after"] == launch["spec"]


def test_a_copy_of_weights_does_not_claim_the_work_of_its_reader():
    with Context(DEV="CPU"):
        x, w = Tensor.ones(2, 16, 24, 24).realize(), Tensor.ones(16, 16, 3, 3).realize()
        account = explained([x.conv2d(w)])[2]
    (copy,) = (launch for launch in account["launches"] if launch["packs_for"] is not None)
    (product,) = (node for node in account["nodes"] if node["op"] == "contract")
    assert product["launches"] == [copy["packs_for"]]
    assert [step["rule"] for step in copy["steps"]] == ["copy_weights"]


def test_a_kernel_starts_with_its_main_work_and_a_shared_constant_adds_no_origin():
    x, w = Tensor.ones(40, 32).realize(), Tensor.ones(32, 32).realize()
    graph_key, _, account = explained([(x.relu() @ w).relu()])
    first, last = account["launches"][0], account["launches"][-1]
    assert graph_key.nodes[last["origins"][0]][0].name == "CONTRACT"
    assert first is not last and set(first["origins"]).isdisjoint(last["origins"])
    assert [step["subject"] for step in last["steps"] if step["subject"]] == ["relu"]


@pytest.mark.parametrize("work", [two_layers, convolution_gradients])
def test_the_account_is_of_the_kernels_that_run(compiled_device, work):
    graph_key, target, account = explained(work())
    records = [kernel.record for kernel in program_for(graph_key).kernels]
    specs = list(dict.fromkeys(launch["spec"] for launch in account["launches"]))
    assert specs == list(dict.fromkeys(record.spec for record in records))
    assert all(launch["origins"] and launch["steps"] for launch in account["launches"])
    assert kernel_ir(graph_key, target)[specs[0]].startswith(records[0].name)
    listing = assembly(records[0].source, runtime_for(Device.DEFAULT).language, target)
    assert (listing is not None and "ret" in listing) == (compiled_device in ("CPU", "C"))
