"""Make small ONNX files, and hold what we compute from them against ONNX Runtime."""

import warnings

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

from tinygrad.nn.onnx import OnnxRunner

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def parsed(text, opset=21, **initializers):
    opsets = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]>\n{text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), k) for k, x in initializers.items()
    )
    return model


def saved(folder, model, **options):
    onnx.save(model, path := folder / "model.onnx", **options)
    return path


def one_node(op, inputs, outputs=1, opset=21, **attributes):
    """The model and its feed. An input that is None is left out. `outputs` may be a list."""
    feed = {f"x{n}": np.asarray(x) for n, x in enumerate(inputs) if x is not None}
    used = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{n}" if n in used else "" for n in range(max(used) + 1)]
    domain, _, name = op.rpartition(".")
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        "node",
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for k, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results if name],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def exported(folder, module, *inputs, opset=17, axes=(0,)):
    import torch

    names, path = [f"x{n}" for n in range(len(inputs))], folder / "model.onnx"
    sizes = {name: {axis: f"size{axis}" for axis in axes} for name in names}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tensors = tuple(map(torch.tensor, inputs))
        torch.onnx.export(
            module,
            tensors,
            path,
            input_names=names,
            dynamic_axes=sizes,
            opset_version=opset,
            dynamo=False,
        )
    return path


def expected(path, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its sums saturate
    return onnxruntime.InferenceSession(path, options).run(None, feed)


def agree(path, *feeds, tolerance=2e-5):
    runner = OnnxRunner(path)
    for feed in feeds:
        for ours, theirs in zip(runner(feed).values(), expected(path, feed), strict=True):
            assert (ours.shape, ours.dtype.name) == (theirs.shape, theirs.dtype.name)
            np.testing.assert_allclose(ours.numpy(), theirs, tolerance, tolerance)
    return runner


def ops_of(runner):
    return [step.node.op for stage in runner._model.plan.stages for step in stage.steps]
