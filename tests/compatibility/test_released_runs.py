"""A run of commit fb52a38 resumes, and a study of that commit continues."""

import re
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from released import read_fixture, restore_files, write_dataset

import surgzoo
from surgzoo.data import Listing, open_dataset
from surgzoo.data.fingerprint import compute_v1_fingerprints
from surgzoo.studies.grid import read_study_config
from surgzoo.studies.plan import make_plan
from surgzoo.training import Run


def restore(name, root):
    files = read_fixture(name)
    expected = files.pop("expected")
    write_dataset(root / "data")
    restore_files(files, root)
    return expected


def test_released_run_resumes_with_the_same_result(tmp_path):
    expected = restore("run", tmp_path)
    run = surgzoo.train(out=tmp_path / "run", resume=True)
    first, second = run.history
    assert first == expected["history"][0]
    for key in ("lr", "train_loss", "val_loss"):
        assert second[key] == pytest.approx(expected["history"][1][key], rel=2e-3)
    (caveat,) = surgzoo.evaluate(run / "last", tmp_path / "data", split="all")["caveats"]
    (released_caveat,) = expected["caveats"]
    assert re.findall(r"\d+", caveat) == re.findall(r"\d+", released_caveat)  # the counts of leaked and of all videos


def test_released_run_recognizes_its_validation_frames(tmp_path):
    restore("run", tmp_path)
    scores = surgzoo.evaluate(tmp_path / "run", tmp_path / "data")
    assert (scores["split"], scores["frames"]) == ("val", 3)


def test_released_run_rejects_changed_masks(tmp_path):
    restore("run", tmp_path)
    Image.fromarray(np.zeros((32, 64), np.uint8)).save(tmp_path / "data/masks/case0_000.pgm")
    with pytest.raises(surgzoo.SurgzooError, match="changed"):
        surgzoo.train(out=tmp_path / "run", resume=True)


def test_released_run_keeps_ignoring_255(tmp_path):
    """That release ignored 255 beside any gray values, where 0, 10, 20 and 255 are now ambiguous."""
    data = write_dataset(tmp_path / "data")
    mask_path = data / "masks/case0_000.pgm"
    Image.fromarray(np.pad(np.array(Image.open(mask_path))[8:], ((8, 0), (0, 0)), constant_values=255)).save(mask_path)
    (data / "dataset.yaml").write_text("ignore: [255]")
    run = surgzoo.train("linknet_test_resnet", data, out=tmp_path / "run", pretrained=False, epochs=1)
    state = run.read_state()
    del state["ignores_255"]
    torch.save(state | {"format_version": 1, "data": compute_v1_fingerprints(open_dataset(data))[0]}, run / "state.pt")
    (data / "dataset.yaml").unlink()
    for epochs in (2, 3):
        assert len(surgzoo.train(out=run, resume=True, epochs=epochs).history) == epochs


def test_released_run_resumes_on_its_frames_where_its_reader_has_changed(tmp_path, monkeypatch):
    restore("run", tmp_path)
    monkeypatch.setattr("surgzoo.data.directory_reader.Listing", partial(Listing, differs_from_v1=True))
    Image.fromarray(np.zeros((32, 64), np.uint8)).save(tmp_path / "data/masks/case0_000.pgm")
    image_path = tmp_path / "data/images/case0_000.ppm"
    content = image_path.read_bytes()
    image_path.write_bytes(content[:-99] + bytes(99))
    with pytest.raises(surgzoo.SurgzooError, match="changed"):
        surgzoo.train(out=tmp_path / "run", resume=True)
    image_path.write_bytes(content)
    assert len(surgzoo.train(out=tmp_path / "run", resume=True).history) == 2


def test_released_study_continues(tmp_path):
    expected = restore("study", tmp_path)
    runs = tmp_path / "study/runs"
    histories = {path.parent.parent: Run(path.parent).history for path in runs.glob("*/*/history.csv")}
    assert sorted(map(len, histories.values())) == [1, 2]
    surgzoo.register("recipe", "unused", {})  # a registered plugin keeps the runs in this process
    ranking = surgzoo.study(tmp_path / "study.yaml", tmp_path / "data", out=tmp_path / "study", devices="cpu")
    assert ranking["failures"] == []
    scores = {row["setting"]: row["foreground_iou"] for row in ranking["settings"]}
    assert scores.keys() == expected.keys()
    assert scores["loss=ce"] == expected["loss=ce"]
    assert scores["loss=dice"] == pytest.approx(expected["loss=dice"], abs=0.01)
    for directory, history in histories.items():  # a row holds its duration, so a repeated epoch would differ
        (path,) = directory.glob("*/history.csv")
        assert Run(path.parent).history[: len(history)] == history

    mask_path = tmp_path / "data/masks/case0_000.pgm"  # a flip keeps the pixel counts, which were all that it stored
    Image.fromarray(np.array(Image.open(mask_path))[::-1, ::-1]).save(mask_path)
    plan = make_plan(read_study_config(tmp_path / "study.yaml", {}, data=str(tmp_path / "data")), tmp_path / "study")
    assert not any(trial.scores_path.exists() for trial in plan.trials)
