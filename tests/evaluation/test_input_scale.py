import json

import pytest
from torch.nn import functional as F

import surgzoo
from support.builders import create_scene, create_trained_model, edit_config, save_image
from surgzoo.errors import ConfigError
from surgzoo.evaluation.input_scale import UNKNOWN_SIZE_CAVEAT


@pytest.fixture
def unsized_model(model_directory):
    edit_config(model_directory, size=None)
    return model_directory


def test_size_gives_the_scores_of_a_model_with_that_size(cli, run, unsized_model, frames, tmp_path):
    height, width = surgzoo.load(run).config.size
    json_path = tmp_path / "scores.json"
    output = cli("evaluate", unsized_model, "--data", frames, "--size", f"{height}x{width}", "--json", json_path)
    assert f"size: {height}x{width}" in output
    assert json.loads(json_path.read_text()) == surgzoo.evaluate(run, frames) | {"size": [height, width]}
    assert surgzoo.compare(unsized_model, run, frames, size=(height, width))["mean_iou"]["difference"] == 0


def test_size_that_would_have_no_effect_is_an_error(run, frames):
    with pytest.raises(ConfigError, match="only to a model that has no size"):
        surgzoo.evaluate(run, frames, size=(16, 16))
    with pytest.raises(ConfigError, match="not to a directory of predicted masks"):
        surgzoo.evaluate(frames / "masks", frames, size=(16, 16))


def test_model_without_size_is_scored_with_a_caveat_or_refused_at_the_wrong_scale(tmp_path):
    for scale in (1, 4):
        image, mask = (array.repeat(scale, 0).repeat(scale, 1) for array in create_scene(0, 2))
        save_image(image, tmp_path / f"{scale}/images/v0_0.png")
        save_image(mask, tmp_path / f"{scale}/masks/v0_0.png")

    def segment_near_edges(x):
        """Find green pixels within a receptive field's reach of the background, so that a larger object is hollow."""
        is_green = (x[:, 1:2] > 0).float()
        return is_green * F.max_pool2d(1 - is_green, 25, 1, 12) - 0.5

    model = create_trained_model()
    model.forward = segment_near_edges
    result = surgzoo.evaluate(model, tmp_path / "1")
    assert result["foreground_iou"] == 1
    assert UNKNOWN_SIZE_CAVEAT in result["caveats"]
    with pytest.raises(ConfigError, match=r"has no size.*192x256.*Pass `size=`"):
        surgzoo.evaluate(model, tmp_path / "4")
    result = surgzoo.evaluate(model, tmp_path / "4", size=(48, 64))
    assert result["foreground_iou"] > 0.95
    assert UNKNOWN_SIZE_CAVEAT not in result["caveats"]
