import csv
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
import yaml
from markdown_it import MarkdownIt
from PIL import Image

import surgzoo
from support.builders import TINY_SETTINGS, read_all_files, write_dataset
from surgzoo import SurgzooError
from surgzoo.studies import StudyResult
from surgzoo.studies.executors import resolve_devices
from surgzoo.studies.results import SettingResult

SETTINGS = {key: value for key, value in TINY_SETTINGS.items() if key != "device"} | {"size": "32x32", "lr": 0.01}

MARKUP_LABEL = "=HYPERLINK(1) <b>|50%_\\input{x}$"  # has syntax of spreadsheets, HTML, Markdown and LaTeX


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), videos=6, length=3)


@pytest.fixture
def write_study(tmp_path, data):
    def write_file(**content):
        path = tmp_path / "study.yaml"
        path.write_text(yaml.safe_dump({"data": str(data), "settings": SETTINGS} | content, sort_keys=False))
        return path

    return write_file


@pytest.fixture
def in_process():
    """Register a failing loss. Any registered plugin keeps the runs in this process, which saves their startup."""

    @surgzoo.register("loss", "failing")
    class FailingLoss(surgzoo.nn.Loss):
        def measure(self, pixels):
            raise ZeroDivisionError("test failure")


def compute_out_of_fold_iou(run_directories, data):
    results = [surgzoo.evaluate(directory / "last", data) for directory in run_directories]
    assert sum(result["frames"] for result in results) == 18
    matrix = sum(np.array(result["confusion"])[:, :3] for result in results)
    class_ious = matrix.diagonal() / (matrix.sum(0) + matrix.sum(1) - matrix.diagonal())
    return class_ious[1:].mean()


@pytest.mark.slow
def test_study_ranks_on_shared_folds_despite_a_failed_setting(write_study, in_process, data, tmp_path, cli):
    variants = {"untrained": {"lr": 1e-9, "epochs": 1}, MARKUP_LABEL: {"epochs": 8}, "crash": {"loss": "failing"}}
    path = write_study(title=MARKUP_LABEL, variants=variants, folds=2, seeds=2)
    out = tmp_path / "out"
    assert "12 = 3 settings x 2 seeds x 2 folds" in cli("study", path, "--out", out, "--dry-run")
    assert not out.exists()
    output = cli("study", path, "--out", out, fails=True)
    assert output.index("Runs ") < output.index("Epoch 1") < output.index("4 runs failed")
    result = json.loads((out / "results.json").read_text())
    best, baseline = result["settings"]
    assert (best["setting"], baseline["verdict"], result["unranked"]) == (MARKUP_LABEL, "baseline", ["crash"])
    assert "ZeroDivisionError: test failure" in result["failures"][0]["error"]
    assert len({split_path.read_bytes() for split_path in out.glob("runs/*/*/split.json")}) == 2

    seed_ious = [compute_out_of_fold_iou(out.glob(f"runs/hyperlink*/seed{seed}-*/"), data) for seed in (0, 1)]
    assert best["by_seed"] == pytest.approx(seed_ious)
    assert best["foreground_iou"] == pytest.approx(np.mean(seed_ious))
    assert best["difference"] == pytest.approx(best["foreground_iou"] - baseline["foreground_iou"])

    csv_row, _ = csv.DictReader((out / "results.csv").read_text().splitlines())
    assert csv_row["setting"] == f"'{MARKUP_LABEL}"
    assert float(csv_row["low"]) == best["interval"][0]
    tokens = MarkdownIt().enable("table").parse((out / "results.md").read_text())
    inline_contents = [[(child.type, child.content) for child in token.children or ()] for token in tokens]
    assert inline_contents.count([("text", MARKUP_LABEL)]) == 2
    latex = (out / "results.tex").read_text()
    assert r"\textless{}b\textgreater{}\textbar{}50\%\_\textbackslash{}input\{x\}\$" in latex
    assert all(Image.open(out / name).width >= 1000 for name in ("ranking.png", "classes.png"))


def test_study_returns_a_typed_ranking_and_names_its_dataset(write_study, in_process, data, tmp_path):
    result = surgzoo.study(write_study(), out=tmp_path / "out")
    assert result.keys() == StudyResult.__required_keys__
    assert result["settings"][0].keys() == SettingResult.__required_keys__
    markdown = (tmp_path / "out" / "results.md").read_text()
    assert f"- Study directory: out\n- Dataset: {data.name} (validation set, last checkpoint, 1 seed)." in markdown


@pytest.mark.slow
def test_best_of_is_selected_on_validation_set_and_scored_on_test_set(write_study, in_process, tmp_path):
    for seed, split in enumerate(("train", "val", "test")):
        write_dataset(tmp_path / "data" / split, length=4, name=split + "{video}_{index}", seed=seed)
    out = tmp_path / "out"
    result = surgzoo.study(write_study(best_of={"lr": [1e-9, 0.01]}, data="data"), out=out, settings={"epochs": 8})
    (row,) = result["settings"]
    (run,) = out.glob("runs/*0-01/*/")
    assert (row["choice"], row["split"], row["caveats"]) == ("lr=0.01", "test", [])
    scores = surgzoo.evaluate(run, tmp_path / "data", split="test")
    assert row["foreground_iou"] == scores["foreground_iou"]
    (csv_row,) = csv.DictReader((out / "results.csv").read_text().splitlines())
    for metric in ("iou", "precision", "recall"):
        assert float(csv_row[f"{metric}_class_1"]) == row[f"class_{metric}"][1] == scores["classes"][1][metric]
    assert result["method"][0] == "Dataset: data (test set, best checkpoint, 1 seed)."


@pytest.mark.slow
def test_study_retrains_only_changed_settings_and_reports_biased_scores(write_study, in_process, tmp_path):
    path = write_study(grid={"split": ["video", "random"]}, best_of={"lr": [0.001, 0.01]})
    out = tmp_path / "out"
    surgzoo.study(path, out=out)
    expected_files = read_all_files(out / "runs")
    rows = {row["setting"]: row for row in surgzoo.study(path, out=out)["settings"]}
    assert read_all_files(out / "runs") == expected_files
    assert rows["split=random"]["verdict"] == "unpaired"
    leakage_caveat, tuning_caveat = rows["split=random"]["caveats"]
    assert "of these" in leakage_caveat
    assert "used to tune lr" in tuning_caveat
    surgzoo.study(path, out=out, settings={"epochs": 2})
    assert len(list(out.glob("runs/*/*/scores.json"))) == 8


@pytest.mark.slow
def test_study_resumes_after_sigkill(write_study, tmp_path):
    path = write_study(variants={"short": {}, "long": {"epochs": 12}})
    out = tmp_path / "out"
    command = [sys.executable, "-m", "surgzoo", "study", path, "--out", out]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    while process.poll() is None and not list(out.glob("runs/long/*/history.csv")):
        time.sleep(0.02)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    finished_files = read_all_files(out / "runs" / "short")
    assert [row["runs"] for row in surgzoo.study(path, out=out, devices=2)["settings"]] == [1, 1]
    assert read_all_files(out / "runs" / "short") == finished_files
    assert "Resuming at epoch" in next(out.glob("runs/long/*.log")).read_text()


@pytest.mark.slow
def test_study_reports_a_killed_run_without_absolute_paths(write_study, install, tmp_path):
    source = "import os, torch\nclass Loss(torch.nn.Module):\n    def forward(self, *args): os.kill(os.getpid(), 9)"
    install("fatal", source, {"losses": {"fatal": "Loss"}})
    result = surgzoo.study(write_study(grid={"loss": ["fatal"]}), out=tmp_path / "out")
    assert result["settings"] == []
    assert "was killed" in result["failures"][0]["error"]
    assert "See out/runs/" in (tmp_path / "out" / "results.md").read_text()


@pytest.mark.slow
def test_study_runs_on_submitit_local_executor(write_study, tmp_path, cli):
    path = write_study(variants={"stable": {}, "diverges": {"lr": 1e30, "optimizer": "sgd"}})
    options = ["--slurm", "cluster=local", "--slurm", "time=10:00", "--slurm", "gpus_per_node=0"]
    output = cli("study", path, "--out", tmp_path / "out", *options, fails=True)
    assert "diverges, seed 0: The loss became NaN" in output
    assert "| stable |" in (tmp_path / "out" / "results.md").read_text()
    assert len(list(tmp_path.glob("out/slurm/*_result.pkl"))) == 2


def test_resolve_devices_assigns_gpus_round_robin(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert resolve_devices(None) == ["cuda:0", "cuda:1"]
    assert resolve_devices("3") == ["cuda:0", "cuda:1", "cuda:0"]
    assert resolve_devices("cuda:1, cpu") == ["cuda:1", "cpu"]


def test_study_raises_for_an_output_directory_with_other_files(write_study, tmp_path):
    with pytest.raises(SurgzooError, match="neither a study nor an empty directory"):
        surgzoo.study(write_study(), out=tmp_path)


def test_study_suggests_the_nearest_keyword(tmp_path):
    with pytest.raises(SurgzooError, match="Did you mean 'seeds'"):
        surgzoo.study("modules", out=tmp_path, seed=2)


@pytest.mark.slow
def test_study_rejects_unused_devices(frames, tmp_path):
    surgzoo.register("recipe", "unused", {})  # a registered plugin keeps the runs in this process
    with pytest.raises(SurgzooError, match=r"devices.* process"):
        surgzoo.study("modules", frames, out=tmp_path, devices=["cpu", "cpu"], dry_run=True)


@pytest.mark.slow
def test_study_validates_slurm_options_in_a_dry_run(frames, tmp_path):
    with pytest.raises(SurgzooError, match="no_such_option"):
        surgzoo.study("modules", frames, out=tmp_path, slurm={"cluster": "local", "no_such_option": 1}, dry_run=True)
