import json

import pytest

import surgzoo
from surgzoo import SurgzooError
from surgzoo.errors import ConfigError
from surgzoo.inference.benchmark import BenchResult

QUICK_FLAGS = ("--frame", "90x160", "--frames", 5)


def test_bench_reports_latency_and_memory(run, cli, tmp_path):
    output = cli("bench", run.path, *QUICK_FLAGS, "--budget", 1e6, "--json", tmp_path / "bench.json")
    assert "meets the budget" in output
    result = json.loads((tmp_path / "bench.json").read_text())
    assert result.keys() == BenchResult.__required_keys__
    assert result["frames"] == 5
    assert result["size"] == [64, 64]
    assert result["frame"] == [90, 160]
    assert list(result["stages_ms"]) == ["resize", "network", "mask"]
    assert 0 < result["stages_ms"]["network"]["median"] < result["latency_ms"]["median"] <= result["latency_ms"]["p95"]
    assert 100 < result["peak_memory_mb"] < 100_000


def test_bench_accepts_a_model_name(cli):
    output = cli("bench", "unet_test_resnet", "--size", "32x48", *QUICK_FLAGS, "--budget", 1e-6)
    assert "at 32x48" in output
    assert "untrained" in output
    assert "exceeds the budget" in output


def test_bench_rejects_size_for_a_saved_model(run, cli):
    output = cli("bench", run.path, "--size", "32x32", fails=True)
    assert "--size and --num-classes apply only to a model name" in output


def test_bench_validates_options_for_an_untrained_model():
    model = surgzoo.create("unet_test_resnet")
    with pytest.raises(SurgzooError, match="cuda:99"):
        surgzoo.bench(model, device="cuda:99")
    with pytest.raises(ConfigError, match="keeps its own"):
        surgzoo.bench(model, num_classes=0)
