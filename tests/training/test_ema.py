"""The exponential moving average of the weights."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.optim.swa_utils import AveragedModel

import surgzoo
from support.builders import TINY_SETTINGS, have_same_weights
from surgzoo.training.ema import WeightAverage
from surgzoo.training.trainer import MIN_SAVE_INTERVAL_SECONDS, Trainer

SETTINGS = TINY_SETTINGS | {
    "epochs": 3,
    "schedule": "constant",
    "warmup": 0,
    "lr": 0.01,
    "freeze_encoder": 1,
    "ema": 0.9,
}


def create_network():
    return nn.Sequential(*(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)) for _ in range(2)))


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@given(decay=st.floats(0.01, 0.999), frozen_steps=st.integers(0, 12))
def test_average_matches_torch_averaged_model(decay, frozen_steps):
    def average(averaged, current, update_count):
        step_decay = min(decay, update_count.item() / (9 + update_count.item()))
        return step_decay * averaged + (1 - step_decay) * current

    network = create_network()
    reference = AveragedModel(network, avg_fn=average, use_buffers=True)
    reference.update_parameters(network)  # the first call copies the initial weights
    ema = WeightAverage(network, decay)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    for step in range(12):
        network[0].train(step >= frozen_steps).requires_grad_(step >= frozen_steps)
        ema.track_trainable()
        optimizer.zero_grad()
        network(torch.randn(4, 3)).relu().mean().backward()
        optimizer.step()
        ema.update(step)
        reference.update_parameters(network)
        assert any(name.startswith("0.") for name in ema.state_dict()) == (step >= frozen_steps)

    raw_state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    with ema.use_averages():
        for name, actual in network.state_dict().items():
            expected = reference.module.state_dict()[name] if actual.is_floating_point() else raw_state[name]
            torch.testing.assert_close(actual, expected)
    assert_identical(network.state_dict(), raw_state)


def test_update_does_not_synchronize_with_the_host():
    ema = WeightAverage(create_network().to("meta"), 0.9)  # a meta tensor has no value that could be read back
    ema.track_trainable()
    ema.update(0)
    assert len(ema.state_dict()) == 12


@pytest.fixture(scope="module")
def ema_run(frames, tmp_path_factory):
    return surgzoo.train(data=frames, out=tmp_path_factory.mktemp("ema") / "run", **SETTINGS)


@pytest.mark.slow
def test_average_is_validated_and_published_but_not_trained(ema_run, frames, tmp_path):
    plain_run = surgzoo.train(data=frames, out=tmp_path / "run", **SETTINGS | {"ema": None})
    state = ema_run.read_state()
    assert_identical(state["model"], plain_run.read_state()["model"])
    assert_identical(surgzoo.load(ema_run / "last").state_dict(), state["model"] | state["ema"])
    assert not have_same_weights(ema_run / "last", plain_run / "last")
    assert ema_run.history[-1]["val_loss"] != plain_run.history[-1]["val_loss"]
    for checkpoint in ("model", "last"):
        row = ema_run.history[surgzoo.load(ema_run / checkpoint).config.training.epoch - 1]
        assert surgzoo.evaluate(ema_run / checkpoint, frames)["mean_iou"] == pytest.approx(row["mean_iou"], abs=1e-4)


@pytest.mark.slow
def test_resumed_run_equals_an_uninterrupted_one(ema_run, frames, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:  # stops after the frozen epoch
        patch.setattr(Trainer, "_is_finished", lambda trainer: len(trainer.history) == 1)
        run = surgzoo.train(data=frames, out=tmp_path / "run", **SETTINGS)
    for epochs in (2, 3):
        surgzoo.train(out=run, resume=True, epochs=epochs)
    for key in ("model", "ema"):
        assert_identical(run.read_state()[key], ema_run.read_state()[key])
    assert have_same_weights(run / "model", ema_run / "model")
    assert (run / "samples.png").read_bytes() == (ema_run / "samples.png").read_bytes()


@pytest.mark.slow
def test_best_epoch_between_two_saves_has_the_averaged_weights(frames, tmp_path, monkeypatch):
    def select_second_epoch(history, monitor):
        return history[:2][-1]

    monkeypatch.setattr("surgzoo.training.trainer.find_best_epoch", select_second_epoch)
    monkeypatch.setattr("surgzoo.training.recorder.find_best_epoch", select_second_epoch)
    monkeypatch.setitem(MIN_SAVE_INTERVAL_SECONDS, "cpu", 3600)
    expected = surgzoo.train(data=frames, out=tmp_path / "expected", **SETTINGS | {"epochs": 2})
    actual = surgzoo.train(data=frames, out=tmp_path / "actual", **SETTINGS)
    assert have_same_weights(actual / "model", expected / "last")


@pytest.mark.slow
def test_frozen_encoder_is_not_averaged(frames, tmp_path):
    run = surgzoo.train(data=frames, out=tmp_path / "run", **SETTINGS | {"epochs": 1})
    assert {name.partition(".")[0] for name in run.read_state()["ema"]} == {"decoder", "head"}


@pytest.mark.slow
def test_distributed_run_resumes_and_validates_the_saved_average(frames, tmp_path):
    expected = surgzoo.train(data=frames, out=tmp_path / "expected", devices=2, **SETTINGS)
    actual = surgzoo.train(data=frames, out=tmp_path / "actual", devices=2, **SETTINGS | {"epochs": 2})
    surgzoo.train(out=actual, resume=True, devices=2, epochs=3)
    assert have_same_weights(actual / "last", expected / "last")
    mean_iou = surgzoo.evaluate(expected / "last", frames)["mean_iou"]
    assert mean_iou == pytest.approx(expected.history[-1]["mean_iou"], abs=1e-4)
