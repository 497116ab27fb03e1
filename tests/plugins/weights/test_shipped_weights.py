"""The committed files of surgzoo-weights."""

from pathlib import Path

import pytest

import surgzoo
from surgzoo.checkpoint.directory import locate_model_directory, read_config
from surgzoo.checkpoint.model_card import get_model_license

PACKAGE_DIRECTORY = Path(__file__).parents[3] / "plugins" / "weights" / "surgzoo_weights"


@pytest.fixture(autouse=True)
def _register_card():
    if "surgzoo_weights" not in surgzoo.list_plugins("card"):
        surgzoo.register("card", "surgzoo_weights", PACKAGE_DIRECTORY / "card.md")


@pytest.mark.parametrize(
    ("name", "extra_files"), [("probe.endoscapes", {"encoder.json"}), ("segformer.endoscapes", set())]
)
def test_model_is_small_sanitized_and_matches_its_card(name, extra_files):
    directory = locate_model_directory(name)
    sizes = {path.name: path.stat().st_size for path in directory.iterdir()}
    assert sizes.keys() == {"README.md", "config.json", "model.safetensors", *extra_files}
    assert max(sizes.values()) <= 10_000_000

    config, _ = read_config(directory)
    assert config == config.sanitize_for_sharing()
    assert get_model_license(config) == "cc-by-nc-sa-4.0"
    assert not config.training.chosen_by_validation
    card_rows = [line.split(" | ") for line in (directory / "README.md").read_text(encoding="utf-8").splitlines()]
    card_miou = next(float(row[1].strip("*")) for row in card_rows if row[0] == "| **mIoU**")
    assert abs(card_miou - 100 * config.training.scores["mean_iou"]) < 0.5


@pytest.mark.slow
def test_student_reproduces_its_score_without_a_download(shared, hub):
    model = surgzoo.load("segformer.endoscapes")
    dataset = surgzoo.load_dataset(shared / "data/endoscapes", "val")
    frames = [shared / "data/endoscapes" / key for key in dataset.keys]
    targets = [mask for _, mask in dataset]
    scores = surgzoo.compute_metrics(model.predict(frames, precision="fp32"), targets, class_names=dataset.class_names)
    assert scores["mean_iou"] == pytest.approx(model.config.training.scores["mean_iou"], abs=0.003)
    assert not hub.requests
