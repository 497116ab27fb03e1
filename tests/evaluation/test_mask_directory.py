import numpy as np
import pytest
from PIL import Image
from prediction_masks import shift_mask, write_predictions, write_video_dataset

import surgzoo
from support.builders import CLASS_COLORS, save_image, write_dataset
from surgzoo import SurgzooError


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_video_dataset(tmp_path_factory.mktemp("data"))


def test_output_of_predict_scores_the_same_as_the_model(run, data, tmp_path):
    surgzoo.predict(run, data / "images", tmp_path)
    expected = surgzoo.evaluate(run, data)["classes"]
    assert surgzoo.evaluate(tmp_path, data)["classes"] == expected
    assert surgzoo.evaluate(run, data, flip=True)["classes"] != expected


@pytest.mark.parametrize(
    ("encode", "name"),
    [
        (lambda ids: ids * 10, "{}.png"),
        (lambda ids: ids.astype(np.uint16), "{}_pred.tif"),
        (lambda ids: np.dstack([ids] * 3), "masks/{}_mask.PNG"),
        (lambda ids: Image.fromarray(ids).convert("P"), "out/val/{}.png"),
    ],
)
def test_scores_are_invariant_to_mask_encoding_and_naming(data, tmp_path, encode, name):
    expected = surgzoo.evaluate(write_predictions(data, tmp_path / "ids", shift_mask), data)
    predictions = write_predictions(data, tmp_path / "encoded", lambda ids, index: encode(shift_mask(ids, index)), name)
    result = surgzoo.evaluate(predictions, data)
    assert result["per_frame"] == expected["per_frame"]
    assert "unknown" in result["caveats"][0]


@pytest.mark.parametrize("true_value", [1, 255])
@pytest.mark.parametrize("predicted_value", [1, 255])
def test_binary_masks_accept_1_or_255_as_foreground(tmp_path, true_value, predicted_value):
    data = write_dataset(tmp_path / "data", values=(0, true_value))
    for path in data.glob("masks/*"):
        is_foreground = np.array(Image.open(path)) > 0
        save_image(is_foreground.astype(np.uint8) * predicted_value, tmp_path / "predictions" / path.name)
    assert surgzoo.evaluate(tmp_path / "predictions", data)["mean_iou"] == 1


def test_error_lists_missing_corrupt_and_wrongly_sized_masks(data, tmp_path):
    write_predictions(data, tmp_path)
    (tmp_path / "case0/0.png").unlink()
    (tmp_path / "case1/0.png").write_text("truncated")
    save_image(np.zeros((4, 6), np.uint8), tmp_path / "case2/0.png")
    with pytest.raises(SurgzooError, match="3 problems") as error:
        surgzoo.evaluate(tmp_path, data)
    missing, corrupt, wrong_size = error.value.problems
    assert "case0/0.png has no predicted mask" in missing
    assert "case1/0.png" in corrupt
    assert "not an image" in corrupt
    assert "is 4x6" in wrong_size


def test_unknown_color_raises(data, tmp_path):
    write_predictions(data, tmp_path, lambda ids, index: CLASS_COLORS[ids].astype(np.uint8))
    with pytest.raises(SurgzooError, match=r"As ids, \(40, 200, 60\) in .*case0"):
        surgzoo.evaluate(tmp_path, data)


def test_ambiguous_file_name_raises(data, tmp_path):
    save_image(np.zeros((48, 64), np.uint8), tmp_path / "0.png")
    with pytest.raises(SurgzooError, match="is ambiguous"):
        surgzoo.evaluate(tmp_path, data)


def test_ambiguous_values_require_mask_values(tmp_path):
    data = write_dataset(tmp_path)
    (data / "dataset.yaml").write_text("classes: [{name: bg, value: 0}, {name: b, value: 2}, {name: a, value: 1}]")
    with pytest.raises(SurgzooError, match='`mask_values="ids"`'):
        surgzoo.evaluate(data / "masks", data)
    assert surgzoo.evaluate(data / "masks", data, mask_values="labels")["foreground_iou"] == 1
    assert surgzoo.evaluate(data / "masks", data, mask_values="ids")["foreground_iou"] == 0
