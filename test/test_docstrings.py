"""Every public name is explained, with an example. pytest runs those examples as doctests."""

import doctest

from extra.docs import public


def is_explained(doc):
    examples = doctest.DocTestParser().get_examples(doc)
    runs = any(not example.options.get(doctest.SKIP) for example in examples)
    return runs and not doc.startswith(">>>")


def test_every_public_name_has_a_docstring_with_an_example_that_runs():
    lacking = [name.path for name in public.every_name() if not is_explained(name.doc)]
    assert not lacking, f"no explanation with an example: {', '.join(lacking)}"


def test_the_list_of_public_names_reaches_every_kind():
    paths = {name.path.removeprefix("tinygrad.") for name in public.every_name()}
    assert paths >= {
        *("fetch", "TinyJit.reset", "Device.DEFAULT", "GlobalCounters.mem_used", "dtypes.is_int"),
        *("Tensor.relu", "Tensor.zeros", "Tensor.shape", "Tensor.training", "nn.BatchNorm2d"),
        *("nn.optim.Optimizer.step", "nn.state.get_parameters", "nn.datasets.cifar"),
        *("helpers.Timing", "errors.ShapeError"),
    }
    assert paths.isdisjoint({"helpers.tqdm", "helpers.prod", "UOp.apply"})
