"""The `callbacks` of `train`."""

import json
import os
import runpy
from pathlib import Path

import pytest

import surgzoo
from support.builders import TINY_SETTINGS
from surgzoo.errors import ConfigError
from surgzoo.training import Run
from surgzoo.training.trainer import MIN_SAVE_INTERVAL_SECONDS

SETTINGS = TINY_SETTINGS | {"epochs": 3, "size": (32, 32)}


def raise_in_second_epoch(row):
    if row["epoch"] == 2:
        raise ConnectionError("The tracker is offline.")


def test_each_callback_gets_a_copy_of_each_saved_row(frames, tmp_path, monkeypatch):
    monkeypatch.setitem(MIN_SAVE_INTERVAL_SECONDS, "cpu", 3600)
    rows = []
    saved_epochs = []

    def read_saved_epoch(row):
        saved_epochs.append(json.loads((tmp_path / "last/config.json").read_text())["training"]["epoch"])

    run = surgzoo.train(data=frames, out=tmp_path, callbacks=[dict.clear, rows.append, read_saved_epoch], **SETTINGS)
    assert rows == run.history
    assert {type(value) for row in rows for value in row.values()} == {int, float, str}
    assert saved_epochs == [1, 2, 3]
    assert "callbacks" not in (run / "settings.yaml").read_text()


def test_exception_in_a_callback_loses_no_epoch(frames, tmp_path):
    rows = []
    with pytest.raises(ConnectionError):
        surgzoo.train(data=frames, out=tmp_path, callbacks=[rows.append, raise_in_second_epoch], **SETTINGS)
    assert len(Run(tmp_path).history) == 2
    assert surgzoo.train(out=tmp_path, resume=True, callbacks=[rows.append]).history == rows


@pytest.mark.slow
def test_callbacks_run_once_in_the_calling_process_with_two_devices(frames, tmp_path):
    calls = []
    callbacks = [lambda row: calls.append((os.getpid(), row)), raise_in_second_epoch]
    with pytest.raises(ConnectionError):
        surgzoo.train(data=frames, out=tmp_path, devices=2, callbacks=callbacks, **SETTINGS)
    assert calls == [(os.getpid(), row) for row in Run(tmp_path).history]
    assert len(calls) == 2


async def log_asynchronously(row):
    pass


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        (print, "callbacks: expected a list of functions"),
        ([print, None], r"callbacks\[1\]: expected a function .* got NoneType"),
        ([lambda trainer, row: None], "cannot be called with one argument"),
        ([log_asynchronously], "would never run"),
    ],
)
def test_invalid_callbacks_fail_before_training(callbacks, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        surgzoo.train("unet_test_resnet", "missing", out=tmp_path / "run", callbacks=callbacks)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_tracker_example_logs_every_epoch(tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.chdir(tmp_path)
    example = Path(__file__).parents[2] / "examples" / "experiment_tracker.py"
    history = runpy.run_path(str(example), run_name="__main__")["run"].history
    events = EventAccumulator("runs/tracker/events", size_guidance={"images": 0}).Reload()
    scores = {event.step: event.value for event in events.Scalars("foreground_iou")}
    assert scores == pytest.approx({row["epoch"]: row["foreground_iou"] for row in history})
    assert len(events.Images("prediction")) == len(history)
    assert history[-1]["train_loss"] < history[0]["train_loss"]
