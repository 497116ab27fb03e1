import json
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import surgzoo
from support.builders import create_scene, create_trained_model, save_image
from support.references import compute_reference_probabilities
from support.videos import create_frames, write_video
from surgzoo import SurgzooError
from surgzoo.testing.checks import check_onnx_export
from surgzoo_plugins.architectures.unet import UNet

EXAMPLE_PATH = Path(__file__).parents[2] / "examples/onnx_only.py"


@pytest.fixture(scope="module")
def onnx_path(run, tmp_path_factory):
    return surgzoo.export(run, tmp_path_factory.mktemp("onnx") / "model.onnx")["path"]


def test_onnxruntime_reproduces_the_masks_of_the_model(onnx_path, run):
    session = onnxruntime.InferenceSession(onnx_path)
    signature = [(value.name, value.type, value.shape) for value in (*session.get_inputs(), *session.get_outputs())]
    axes = ["batch", "height", "width"]
    assert signature == [("image", "tensor(uint8)", [*axes, 3]), ("mask", "tensor(uint8)", axes)]

    model = surgzoo.load(run)
    for frames in (create_frames(1, (20, 30)), create_frames(5, (270, 480))):
        (masks,) = session.run(None, {"image": np.stack(frames)})
        assert np.equal(masks, [model.predict(frame) for frame in frames]).mean() > 0.998
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ["background", "class_10", "class_20"]
    assert json.loads(metadata["colors"])[1] == [0, 200, 255]


@pytest.mark.slow
@pytest.mark.parametrize("num_classes", [1, 3])
def test_export_adds_a_probabilities_output(num_classes, cli, tmp_path):
    model = create_trained_model(num_classes=num_classes)
    model.config = replace(model.config, size=(32, 64))
    model.save(tmp_path / "model")
    cli("export", tmp_path / "model", "--out", tmp_path / "model.onnx", "--probabilities")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert [(value.name, value.shape) for value in session.get_outputs()] == [
        ("mask", ["batch", "height", "width"]),
        ("probabilities", ["batch", max(2, num_classes), "height", "width"]),
    ]
    frames = np.stack(create_frames(2, (50, 70)))
    expected = [compute_reference_probabilities(model, frame) for frame in frames]
    np.testing.assert_allclose(session.run(["probabilities"], {"image": frames})[0], expected, atol=0.002)
    np.testing.assert_allclose(surgzoo.Predictor(tmp_path / "model.onnx").predict_proba(frames), expected, atol=0.002)


def test_export_is_one_file_without_paths_or_video_names(onnx_path, run):
    assert list(onnx_path.parent.glob("[!.]*")) == [onnx_path]  # the hidden files are the overwrite manifest
    private_strings = [*surgzoo.load(run).config.provenance.trained, "site-packages", ".py", str(run.path)]
    proto = onnx.load(onnx_path)
    del proto.graph.initializer[:]
    content = proto.SerializeToString()
    assert [text for text in private_strings if text.encode() in content] == []


@pytest.mark.slow
def test_commands_accept_an_onnx_file_as_the_model(onnx_path, run, frames, cli, tmp_path):
    expected = surgzoo.evaluate(run, frames)
    actual = surgzoo.evaluate(onnx_path, frames)
    assert actual["mean_iou"] == pytest.approx(expected["mean_iou"], abs=1e-3)
    assert actual["caveats"] == expected["caveats"]

    inputs = [save_image(create_scene(0)[0], tmp_path / "a.png"), write_video(tmp_path / "b.mp4", create_frames(3))]
    output = cli("predict", onnx_path, *inputs, "--out", tmp_path / "out", "--smooth", 0.1, "--flip")
    assert "1 frame and 1 video" in output
    assert "onnxruntime" in cli("bench", onnx_path, "--frames", 2, "--frame", "50x50")
    assert "can only predict" in cli("info", onnx_path, fails=True)


@pytest.mark.slow
def test_example_runs_without_torch(onnx_path, run, tmp_path, monkeypatch):
    frame_path = save_image(create_scene(0)[0], tmp_path / "frame.png")
    mask_path = tmp_path / "mask.png"
    monkeypatch.setattr(sys, "argv", ["", str(onnx_path), str(frame_path), str(mask_path)])
    namespace = runpy.run_path(str(EXAMPLE_PATH), run_name="__main__")
    expected = surgzoo.load(run).predict(frame_path, precision="fp32")
    assert (np.array(Image.open(mask_path)) == expected).mean() > 0.998
    assert not {"torch", "surgzoo"} & namespace.keys()


# One decoder per kind of operation that is hard to export. `python -m surgzoo.testing exports` covers all decoders.
@pytest.mark.slow
@pytest.mark.parametrize("decoder", ["deeppyram", "pspnet", "segnet", "cenet"])
def test_model_without_input_size_exports_with_dynamic_size(decoder):
    # With these widths, the concatenated weights of one DeepPyram stage need no padding.
    decoder_args = {"widths": [8, 16, 8, 8]} if decoder == "deeppyram" else {}
    check_onnx_export(
        lambda channels: surgzoo.create(f"{decoder}_test_resnet", num_classes=channels, decoder_args=decoder_args)
    )


@pytest.mark.slow
def test_export_raises_and_writes_nothing_on_a_mismatch(tmp_path):
    @surgzoo.register("decoder", "branching")
    class BranchingUNet(UNet):
        def forward(self, features):
            sign = 1 if features[0].shape[2] > features[0].shape[3] else -1
            return [sign * output for output in super().forward(features)]

    with pytest.raises(SurgzooError, match="does not match torch on frames of 230x172"):
        surgzoo.export(create_trained_model("branching_test_resnet", num_classes=3), tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_foreign_onnx_file_is_neither_overwritten_nor_loaded(onnx_path, run, cli, tmp_path):
    foreign_path = tmp_path / "foreign.onnx"
    foreign_path.write_bytes(onnx_path.read_bytes()[:999])
    assert "would be overwritten" in cli("export", run.path, "--out", foreign_path, fails=True)
    assert "is corrupt" in cli("bench", foreign_path, fails=True)
    onnx.save(onnx.load(onnx_path), foreign_path, save_as_external_data=True)
    assert "refers to external data files" in cli("bench", foreign_path, fails=True)


def test_export_rejects_an_untrained_model(tmp_path):
    with pytest.raises(SurgzooError, match="untrained"):
        surgzoo.export(surgzoo.create("unet_test_resnet"), tmp_path / "model.onnx")
