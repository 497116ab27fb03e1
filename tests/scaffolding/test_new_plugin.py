import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import surgzoo
from support.builders import TINY_SETTINGS, create_scene
from surgzoo import registry

REPOSITORY_ROOT = Path(__file__).parents[2]
EXAMPLE_PACKAGE = REPOSITORY_ROOT / "examples" / "acme-surgery"


def prepend_to_search_path(variable_name, directory):
    """Return the value of a PATH-like environment variable with `directory` first."""
    return os.pathsep.join(filter(None, [str(directory), os.environ.get(variable_name)]))


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """A directory into which pip has installed a generated package of each kind, and the example package."""
    root = tmp_path_factory.mktemp("packages")
    packages = [surgzoo.new_plugin(f"my{kind}", kind, root / kind) for kind in registry.KINDS]
    pip_install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip_install, "--target", root / "site", *packages, EXAMPLE_PACKAGE], check=True)
    return root / "site"


@pytest.mark.parametrize("kind", registry.KINDS)
def test_new_plugin_replaces_every_placeholder(kind, tmp_path):
    package = surgzoo.new_plugin("mine", kind, tmp_path)
    assert f'"surgzoo.{registry.KINDS[kind]}"]\nmine = "surgzoo_mine:' in (package / "pyproject.toml").read_text()
    for path in package.rglob("*.*"):
        assert not re.search("[Ee]xample|MODULE|DISTRIBUTION|KIND|ENTRY_POINTS", path.read_text()), path


def test_plugin_new_rejects_invalid_names_and_a_non_empty_directory(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "pip install -e" in cli("plugin", "new", "mynet")
    for arguments, expected_pattern in (
        (["mynet"], "is not empty.*--out"),
        (["my_net"], "Call it 'mynet'"),
        (['a"b'], "lowercase letters"),
        (["unet"], "already comes from surgzoo"),
        (["plugins", "--kind", "loss"], "surgzoo_plugins is already installed"),
    ):
        assert re.search(expected_pattern, cli("plugin", "new", *arguments, fails=True))
    assert [path.name for path in tmp_path.iterdir()] == ["surgzoo-mynet"]


@pytest.mark.slow
def test_generated_packages_pass_their_tests(site_directory):
    test_directories = [*site_directory.parent.glob("*/tests"), EXAMPLE_PACKAGE / "tests"]
    command = [sys.executable, "-m", "pytest", "-v", "-c", os.devnull, "--import-mode=importlib"]
    command += ["--rootdir", site_directory.parent, *test_directories]
    environment = os.environ | {"PYTHONPATH": prepend_to_search_path("PYTHONPATH", site_directory)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout
    for kind in registry.KINDS:
        assert re.search(rf"\[{kind}-my{kind}-\w+\] PASSED", process.stdout), kind


@pytest.mark.slow
def test_example_package_trains_and_is_named_when_missing(site_directory, frames, tmp_path, monkeypatch, cli):
    with monkeypatch.context() as patch:
        patch.syspath_prepend(site_directory)
        run = surgzoo.train(
            data=frames, out=tmp_path / "run", **TINY_SETTINGS | {"model": "acmenet_test_resnet"}, recipe="acme"
        )
        assert type(surgzoo.load(run).decoder.stages[0].context).__name__ == "StripPool"
        assert "from the package acme-surgery" in (run / "model" / "README.md").read_text()
        surgzoo.create("unet_test_resnet", decoder_args={"context": {"name": "strip_pool"}}).save(tmp_path / "block")
        assert "4 checks passed" in cli("plugin", "check", "surgzoo-myhead")
    assert re.search("decoder 'acmenet'.*distribution 'acme-surgery'", cli("info", run.path, fails=True))
    assert re.search("block 'strip_pool'.*'acme-surgery'", cli("info", tmp_path / "block", fails=True))


@pytest.mark.slow
def test_tutorial_runs_as_written(hub, tmp_path, monkeypatch):
    page = (REPOSITORY_ROOT / "docs" / "tutorial.md").read_text()
    code_blocks = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    assert sum(len(code.splitlines()) for code in code_blocks) < 40
    scaffold_command, decoder_source, commands, usage_source = code_blocks

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", prepend_to_search_path("PATH", Path(sys.executable).parent))
    monkeypatch.setenv("PYTHONPATH", prepend_to_search_path("PYTHONPATH", tmp_path / "site"))
    monkeypatch.setenv("PIP_TARGET", "site")
    monkeypatch.setenv("PIP_NO_DEPS", "1")
    subprocess.run(scaffold_command, shell=True, check=True)
    Path("surgzoo-mynet/surgzoo_mynet/__init__.py").write_text(decoder_source)

    # Run offline, against the fake Hub, with a short training run.
    commands = commands.replace("pip install -e", "pip install --no-index --no-build-isolation")
    commands = commands.replace("hf auth login", "")
    commands = re.sub(r"--epochs \d+", "--epochs 1 --size 32x32 --no-pretrained", commands)
    subprocess.run(["bash", "-ec", commands], check=True)

    frame, _ = create_scene(0)
    Image.fromarray(frame).save("frame.png")
    monkeypatch.syspath_prepend(tmp_path / "site")
    namespace = {}
    exec(usage_source, namespace)
    assert np.array_equal(namespace["mask"], surgzoo.load("runs/mynet").predict(frame))
