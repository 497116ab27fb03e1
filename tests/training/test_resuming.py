"""A run resumes after a kill or a failure, and is never overwritten."""

import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, have_same_weights, read_all_files, save_image
from surgzoo.errors import ConfigError, DatasetError
from surgzoo.model import Model
from surgzoo.training import Run
from surgzoo.training.recorder import Recorder
from surgzoo.training.trainer import MIN_SAVE_INTERVAL_SECONDS
from surgzoo.training.validation import Validator

# Stochastic depth uses torch's random generator, and unfreezing the encoder changes the optimizer state.
SETTINGS = TINY_SETTINGS | {"epochs": 4, "encoder_args": {"drop_path_rate": 0.3}, "freeze_encoder": 1, "accumulate": 2}

INITIAL_WRITE_COUNT = 2
FIRST_EPOCH_WRITE_COUNT = 10
QUICK_KILL_POINT = INITIAL_WRITE_COUNT + 1  # after the first state.pt, and before the files that derive from it
KILL_POINTS = [
    pytest.param(write_count, marks=() if write_count == QUICK_KILL_POINT else pytest.mark.slow)
    for write_count in range(INITIAL_WRITE_COUNT + FIRST_EPOCH_WRITE_COUNT + 4)
]


class SimulatedKill(BaseException):
    pass


@pytest.fixture(scope="module")
def reference_run(frames, tmp_path_factory):
    """A run that was never interrupted."""
    return surgzoo.train(data=frames, out=tmp_path_factory.mktemp("reference") / "run", **SETTINGS)


def assert_runs_equal(actual, expected):
    assert have_same_weights(actual / "last", expected / "last")
    assert have_same_weights(actual / "model", expected / "model")
    assert [row | {"seconds": 0} for row in actual.history] == [row | {"seconds": 0} for row in expected.history]


@pytest.mark.parametrize("write_count", KILL_POINTS)
def test_resume_after_a_kill_between_two_writes(write_count, frames, reference_run, tmp_path, monkeypatch):
    written_paths = []
    original_replace = Path.replace

    def replace_or_kill(self, target):
        if len(written_paths) == write_count:
            raise SimulatedKill
        written_paths.append(original_replace(self, target))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_kill)
        with pytest.raises(SimulatedKill):
            surgzoo.train(data=frames, out=tmp_path, **SETTINGS)
    assert_runs_equal(surgzoo.train(data=frames, out=tmp_path, resume=True, **SETTINGS), reference_run)


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
def test_best_epoch_between_two_saves_is_kept(is_killed, frames, tmp_path, monkeypatch):
    original_compute_metrics = Validator.compute_metrics
    original_publish_outputs = Recorder.publish_outputs

    def train(directory_name, resume=False):
        scores = iter([0.1, 0.9, 0.2, 0.3])

        def compute_metrics(self):
            return original_compute_metrics(self) | {"foreground_iou": next(scores)}

        monkeypatch.setattr(Validator, "compute_metrics", compute_metrics)
        # The plots show the run's base name, so it is the same for both runs.
        return surgzoo.train(data=frames, out=tmp_path / directory_name / "run", resume=resume, **SETTINGS)

    def publish_or_kill(self, history, best_weights):
        if len(history) > 1:
            raise SimulatedKill
        original_publish_outputs(self, history, best_weights)

    expected = train("every_epoch")
    monkeypatch.setitem(MIN_SAVE_INTERVAL_SECONDS, "cpu", 3600)
    if is_killed:
        with monkeypatch.context() as patch:
            patch.setattr(Recorder, "publish_outputs", publish_or_kill)
            with pytest.raises(SimulatedKill):
                train("throttled")
    actual = train("throttled", resume=is_killed)
    assert surgzoo.load(actual).config.training.epoch == 2
    assert (actual / "samples.png").read_bytes() == (expected / "samples.png").read_bytes()
    assert_runs_equal(actual, expected)


@pytest.mark.slow
def test_resume_after_sigkill_starts_at_the_next_epoch(cli, reference_run, tmp_path):
    run = Run(tmp_path / "run")

    def count_saved_epochs():
        return len(run.history) if (run / "history.csv").exists() else 0

    command = [sys.executable, "-m", "surgzoo", "train", "--config", reference_run / "settings.yaml", "--out", run]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and count_saved_epochs() < 2:
            time.sleep(0.005)
        process.kill()
    output = cli("train", "--out", run.path, "--resume")
    assert "Epoch 2/4" not in output
    assert "Epoch 4/4" in output
    assert_runs_equal(run, reference_run)


def test_keyboard_interrupt_suggests_resuming(frames, tmp_path, monkeypatch, caplog):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(Validator, "compute_metrics", interrupt)
    with pytest.raises(KeyboardInterrupt):
        surgzoo.train(data=frames, out=tmp_path, **TINY_SETTINGS)
    assert "resume" in caplog.text


def test_train_never_overwrites_files(frames, reference_run, tmp_path):
    (tmp_path / "notes.txt").write_text("user data")
    original_files = read_all_files(reference_run.path) | read_all_files(tmp_path)
    cases = [
        (reference_run, {}, "`resume=True`"),
        (reference_run, {"resume": True, "lr": 0.5}, "Cannot resume with lr=0.5"),
        (reference_run, {"resume": True, "recipe": "deeppyram"}, "Cannot resume with recipe"),
        (reference_run, {"resume": True, "epochs": 2}, "has already completed 4 epochs"),
        (tmp_path, {}, "not a run"),
        (tmp_path, {"resume": True}, "not a run"),
        (tmp_path / "notes.txt", {}, "not a run"),
    ]
    for out, options, message in cases:
        with pytest.raises(ConfigError, match=message):
            surgzoo.train(data=frames, out=out, **SETTINGS | options)
    assert read_all_files(reference_run.path) | read_all_files(tmp_path) == original_files


def test_train_raises_for_a_locked_run(frames, tmp_path):
    with Run(tmp_path).acquire_lock(), pytest.raises(ConfigError, match="Another training process"):
        surgzoo.train(data=frames, out=tmp_path, **SETTINGS)


@pytest.mark.slow
def test_resume_accepts_a_moved_dataset_and_rejects_a_modified_one(frames, reference_run, tmp_path):
    out = shutil.copytree(reference_run, tmp_path / "run")
    moved_data = shutil.copytree(frames, tmp_path / "moved")
    assert len(surgzoo.train(data=moved_data, out=out, resume=True, epochs=5).history) == 5
    save_image(create_scene(77)[0], moved_data / "images" / "v0_000.png")
    with pytest.raises(DatasetError, match="have changed"):
        surgzoo.train(out=out, resume=True, epochs=6)


def inject_nan_loss(monkeypatch):
    original_normalize = Model.normalize

    def normalize(self, frames):
        return original_normalize(self, frames) * (torch.nan if self.training else 1)

    monkeypatch.setattr(Model, "normalize", normalize)


def inject_out_of_memory(monkeypatch):
    def raise_out_of_memory(self, images):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Model, "outputs", raise_out_of_memory)


def inject_full_disk(monkeypatch):
    original_fsync = os.fsync

    def fsync(descriptor):
        if os.fstat(descriptor).st_size > 2**20:  # state.pt, but not settings.yaml
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        original_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize(
    ("inject_fault", "expected_phrases"),
    [
        (inject_nan_loss, ["NaN", "--lr", "--set clip_norm=1", "--set precision=fp32"]),
        pytest.param(inject_out_of_memory, ["memory", "--batch-size", "--set accumulate=2"], marks=pytest.mark.slow),
        pytest.param(inject_full_disk, ["No space", "Free some"], marks=pytest.mark.slow),
    ],
)
def test_failure_is_reported_and_leaves_the_run_intact(
    inject_fault, expected_phrases, cli, reference_run, tmp_path, monkeypatch
):
    out = shutil.copytree(reference_run, tmp_path / "run")
    inject_fault(monkeypatch)
    output = cli("train", "--out", out, "--resume", "--epochs", 5, fails=True)
    for phrase in expected_phrases:
        assert phrase in output
    assert_runs_equal(Run(out), reference_run)
    assert (out / "state.pt").read_bytes() == (reference_run / "state.pt").read_bytes()
    assert not list(out.rglob("*.partial"))

    cli("train", "--config", reference_run / "settings.yaml", "--out", tmp_path / "new", fails=True)
    assert not (tmp_path / "new").exists()  # so the corrected command can reuse --out
