"""An installed copy, from a wheel or a git URL, is complete and trains outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from importlib.metadata import Distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tinygrad.version import __version__

ROOT = Path(__file__).parents[1]

TRAIN = """
import json
import tinygrad
from tinygrad import Tensor, TinyJit, nn

Tensor.manual_seed(0)
x = Tensor.randn(64, 4).realize()
y = (x.sum(axis=1, keepdim=True) + 1).realize()
model = nn.Linear(4, 1)
optimizer = nn.optim.SGD(nn.state.get_parameters(model), lr=0.1)

@TinyJit
def step(x, y):
    optimizer.zero_grad()
    error = model(x) - y
    loss = (error * error).mean().backward()
    optimizer.step()
    return loss

with Tensor.train():
    losses = [step(x, y).item() for _ in range(50)]
print(json.dumps({"module": tinygrad.__file__, "losses": losses}))
"""


def run(*command, cwd, **variables):
    # Inside a git hook, GIT_DIR and its kin would aim git at the real repository.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    result = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_project(folder):
    """The working tree as it stands, so that uncommitted changes are tested too."""
    shutil.copytree(ROOT / "tinygrad", folder / "tinygrad")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def as_wheel(project):
    # By way of an sdist, which is then known to be complete as well.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=project)
    [wheel] = (project / "dist").glob("*.whl")
    return str(wheel)


def as_git_url(project):
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (("init",), ("add", "."), (*author, "commit", "-m", "Snapshot")):
        run("git", *arguments, cwd=project, **isolated)
    return f"git+{project.as_uri()}"


def files_under(package):
    paths = (path for path in package.rglob("*") if "__pycache__" not in path.parts)
    suffixes = (".py", ".ll", ".typed", ".html", ".css", ".js")
    return {path.relative_to(package) for path in paths if path.suffix in suffixes}


@pytest.fixture(scope="module", params=[as_wheel, as_git_url])
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packaging")
    source = request.param(copy_project(folder / "project"))
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", "site", source, cwd=folder)
    shutil.rmtree(folder / "project")
    return folder / "site"


@pytest.mark.slow
def test_every_source_and_data_file_is_installed(site):
    assert (site / "tinygrad" / "py.typed").is_file()
    assert files_under(site / "tinygrad") == files_under(ROOT / "tinygrad")


def test_metadata_has_our_own_name_and_few_required_dependencies(site):
    [distribution] = Distribution.discover(path=[str(site)])
    assert (distribution.name, distribution.version) == ("tinygrad-forge", __version__)
    required = {each.name for each in map(Requirement, distribution.requires) if not each.marker}
    expected = {"llvmlite", "numpy", "platformdirs", "pygments", "tqdm", "urllib3", "webencodings"}
    assert required == expected


def test_the_installed_copy_trains_a_model(site, tmp_path):
    # An empty cache makes the installed copy compile its own kernels.
    variables = {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    report = json.loads(run(sys.executable, "-c", TRAIN, cwd=tmp_path, **variables))
    assert Path(report["module"]).is_relative_to(site)
    assert report["losses"][-1] < report["losses"][0] / 100


def test_the_import_changes_no_hook_or_setting_of_python(run_script):
    source = """
        import gc, signal, sys, threading
        def state():
            hooks = sys.excepthook, sys.unraisablehook, threading.excepthook, sys.gettrace()
            limits = sys.getswitchinterval(), sys.getrecursionlimit(), gc.get_threshold()
            return hooks, limits, gc.isenabled(), signal.getsignal(signal.SIGINT)
        before = state()
        import tinygrad
        print(state() == before, threading.active_count())
        """
    assert run_script(source) == ["True", "1"]
