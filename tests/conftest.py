import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from huggingface_hub import constants
from hypothesis import settings

import surgzoo
from support.builders import TINY_SETTINGS, write_dataset
from support.fake_hub import TOKEN, Hub
from surgzoo.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)

settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# The client's transport raises OverflowError for a timeout of weeks, which some environments set.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 600)

os.environ["HF_HUB_ETAG_TIMEOUT"] = str(constants.HF_HUB_ETAG_TIMEOUT)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    os.environ["SURGZOO_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The directory with `oracles/` and real `data/`, which are not part of the repository."""
    directory = os.environ.get("SURGZOO_SHARED")
    if not directory:
        pytest.skip("SURGZOO_SHARED is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def oracle(shared):
    """Loads the recorded outputs of an original implementation, by name."""
    spec = importlib.util.spec_from_file_location("oracle", shared / "oracles" / "oracle.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return lambda name: module.Oracle(shared / "oracles" / f"{name}.json")


@pytest.fixture(scope="session")
def frames(tmp_path_factory):
    """Four videos of five frames, in three classes with mask values 0, 10 and 20."""
    return write_dataset(tmp_path_factory.mktemp("frames"), videos=4, length=5, values=(0, 10, 20))


@pytest.fixture(scope="session")
def run(frames, tmp_path_factory):
    return surgzoo.train(
        data=frames, out=tmp_path_factory.mktemp("runs") / "tiny", **TINY_SETTINGS | {"epochs": 10, "lr": 0.01}
    )


@pytest.fixture
def model_directory(run, tmp_path):
    """A copy of the run's model directory, which a test may modify."""
    return shutil.copytree(run / "model", tmp_path / "model")


@pytest.fixture(autouse=True)
def _isolate_registry(monkeypatch):
    monkeypatch.setattr("surgzoo.registry._in_process", {})


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """A fake Hub. The real client uses it with a token and an empty cache, also in subprocesses."""
    home = tmp_path_factory.mktemp("hf")
    with Hub(tmp_path_factory.mktemp("hub")) as server:
        for name, value in {"ENDPOINT": server.url, "HOME": home, "TOKEN": TOKEN, "HUB_DISABLE_XET": 1}.items():
            monkeypatch.setenv(f"HF_{name}", str(value))
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {  # the client reads these at import time
            "constants.ENDPOINT": server.url,
            "constants.HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "constants.HF_HUB_CACHE": str(home / "hub"),
            "constants.HF_TOKEN_PATH": str(home / "token"),
            "constants.HF_HUB_DISABLE_XET": True,
            "constants.HF_HUB_OFFLINE": False,
            "hf_api.api.endpoint": server.url,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.{name}", value)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def cli():
    """Runs a command and returns its output. With `fails`, expects an error message rather than an exception."""

    def invoke(*arguments, fails=False):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result.output

    return invoke


@pytest.fixture
def python():
    """Runs code in a new interpreter and returns its standard output."""

    def execute(code, **environment):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
        assert process.returncode == 0, process.stderr
        return process.stdout

    return execute


@pytest.fixture
def install(tmp_path_factory, monkeypatch):
    """Installs a one-module distribution, with entry points such as {"losses": {"name": "Attribute"}}."""
    names = []

    def install_distribution(name, source, entry_points):
        site = tmp_path_factory.mktemp("site")
        (site / f"{name}.py").write_text(textwrap.dedent(source))
        dist_info = site / f"{name}-1.0.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        lines = []
        for group, targets in entry_points.items():
            lines.append(f"[surgzoo.{group}]")
            lines.extend(f"{key} = {name}:{target}" for key, target in targets.items())
        (dist_info / "entry_points.txt").write_text("\n".join(lines))
        monkeypatch.syspath_prepend(site)
        names.append(name)

    yield install_distribution
    for name in names:
        sys.modules.pop(name, None)
