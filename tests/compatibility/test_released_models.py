"""Model directories of commit fb52a38 load with the same keys, shapes and outputs."""

import numpy as np
import pytest
from released import compute_logits, get_shapes, read_fixture

import surgzoo

MODELS = read_fixture("models")
BACKBONES = read_fixture("backbones")


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_released_model_has_the_same_weights_and_outputs(name, tmp_path):
    case = MODELS[name]
    shapes = BACKBONES[str(case["backbone"])] | case["shapes"]
    outputs = compute_logits(case["config"], shapes, tmp_path)
    assert get_shapes(surgzoo.load(tmp_path).state_dict()) == shapes
    assert outputs.keys() == case["logits"].keys()
    for key, expected in case["logits"].items():
        np.testing.assert_allclose(outputs[key], expected, rtol=1e-6, atol=1e-4 * np.std(expected))
