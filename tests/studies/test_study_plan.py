"""Study validation and expansion, and the content hashes that decide whether a run is reused."""

import numpy as np
import pytest
import yaml
from PIL import Image

import surgzoo
from support.builders import TINY_SETTINGS, save_image, write_dataset
from surgzoo import SurgzooError
from surgzoo.studies.grid import StudyConfig, read_study_config
from surgzoo.studies.plan import make_plan
from surgzoo.utils.files import get_resource_directory

SETTINGS = {key: value for key, value in TINY_SETTINGS.items() if key != "device"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), videos=6, length=3)


@pytest.mark.parametrize(
    ("name", "setting_count", "run_count"),
    [
        pytest.param("laparoscopy", 69, 483, marks=pytest.mark.slow),
        pytest.param("deeppyram-table-1", 14, 42, marks=pytest.mark.slow),
        pytest.param("deeppyram-table-3", 5, 15, marks=pytest.mark.slow),
        ("deeppyram-table-4", 3, 9),
        pytest.param("deeppyram-table-5", 5, 15, marks=pytest.mark.slow),
        pytest.param("deeppyram-table-6", 3, 9, marks=pytest.mark.slow),
        pytest.param("superlabel", 12, 12, marks=pytest.mark.slow),
        pytest.param("modules", 6, 36, marks=pytest.mark.slow),
        pytest.param("leaderboard", 4, 4, marks=pytest.mark.slow),
    ],
)
def test_make_plan_builds_every_setting_of_bundled_study(name, setting_count, run_count, data, tmp_path, monkeypatch):
    losses = []
    create_loss = surgzoo.create_loss
    monkeypatch.setattr("surgzoo.training.initial_model.create_loss", lambda *args: losses.append(create_loss(*args)))
    plan = make_plan(read_study_config(name, {}, data=data), tmp_path)
    assert len(plan.config.expand_settings()) == len(losses) == setting_count
    assert len({trial.directory for trial in plan.trials}) == run_count
    assert len(list(get_resource_directory("studies").iterdir())) == 9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"grid": {"loss": ["ce", "dise"]}}, "'loss=dise' cannot run.*'dice'"),
        ({"grid": {"epoch": [1]}}, "'epochs'"),
        ({"grid": {"seed": [1, 2]}}, "Use `seeds`"),
        ({"grid": {"lr": [1, 1]}}, "no duplicates"),
        ({"grid": {"lr": [1]}, "variants": {"a": {"lr": 2}}}, "varied twice"),
        ({"grid": {key: list(range(99)) for key in "abcde"}}, "limit of 10,000 runs"),
        ({"grid": {"keep": ["class_1", "class_2"]}}, "different classes"),
        ({"exclude": [{"model": "typo"}]}, "matches no setting"),
        ({"variants": {"plain": {}}, "baseline": "plane"}, "'plain'"),
        ({"folds": 7}, "7 folds of 6 videos"),
        ({"data": None}, "Pass `data=`"),
    ],
)
def test_invalid_study_raises_before_writing(data, tmp_path, content, message):
    path = tmp_path / "study.yaml"
    path.write_text(yaml.safe_dump({"data": str(data), "settings": SETTINGS} | content, sort_keys=False))
    with pytest.raises(SurgzooError, match=message):
        surgzoo.study(path, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def flip_file(path):
    save_image(np.array(Image.open(path))[::-1], path)


def swap_classes(path):
    """Swap classes 1 and 2, whose areas are equal, so that the pixel counts do not change."""
    save_image(np.uint8([0, 2, 1])[np.array(Image.open(path))], path)


def recompress_file(path):
    save_image(np.array(Image.open(path)), path, compress_level=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subdirectory", "edit_file"), [("masks", flip_file), ("masks", swap_classes), ("images", flip_file)]
)
def test_resume_compares_decoded_content(subdirectory, edit_file, tmp_path):
    data = write_dataset(tmp_path / "data")
    run = surgzoo.train(data=data, out=tmp_path / "run", **TINY_SETTINGS)
    recompress_file(data / subdirectory / "v0_000.png")
    assert len(surgzoo.train(out=run, resume=True, epochs=2).history) == 2
    edit_file(data / subdirectory / "v0_000.png")
    with pytest.raises(SurgzooError, match="changed"):
        surgzoo.train(out=run, resume=True, epochs=3)


def test_run_directory_changes_with_masks_and_initial_weights(model_directory, tmp_path):
    data = write_dataset(tmp_path / "data")
    config = StudyConfig(data=str(data), settings={"model": str(model_directory)})

    def get_run_directory():
        (trial,) = make_plan(config, tmp_path / "study").trials
        return trial.directory

    original_directory = get_run_directory()
    assert get_run_directory() == original_directory
    flip_file(data / "masks" / "v0_000.png")
    flipped_directory = get_run_directory()
    weights = bytearray((model_directory / "model.safetensors").read_bytes())
    weights[-1] ^= 1
    (model_directory / "model.safetensors").write_bytes(weights)
    assert len({original_directory, flipped_directory, get_run_directory()}) == 3
