import pytest

from surgzoo.training.optimizers import compute_learning_rate
from surgzoo.training.settings import resolve_settings

STEPS_PER_EPOCH = 10


def test_step_schedule_matches_the_deeppyram_paper():
    settings = resolve_settings(None, {"recipe": "deeppyram"})
    last_steps = [STEPS_PER_EPOCH * epoch - 1 for epoch in range(1, 6)]
    learning_rates = [compute_learning_rate(settings, step, STEPS_PER_EPOCH) for step in last_steps]
    assert learning_rates == pytest.approx([1e-3, 1e-3, 8e-4, 8e-4, 6.4e-4])


def test_cosine_schedule_follows_a_linear_warmup():
    settings = resolve_settings(None, {"lr": 1, "epochs": 10, "warmup": 0.2})
    learning_rates = [compute_learning_rate(settings, step, STEPS_PER_EPOCH) for step in (0, 9, 19, 20, 60, 99)]
    assert learning_rates == pytest.approx([0.05, 0.5, 1, 1, 0.5, 0], abs=1e-3)
