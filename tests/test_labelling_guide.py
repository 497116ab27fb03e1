"""The commands of docs/labelling.md, on synthetic video."""

import re
import shlex
from pathlib import Path

import pytest

import surgzoo
from support.builders import write_coco
from support.videos import write_video
from surgzoo.data.frame_names import parse_extracted_name
from surgzoo.data.phantom import CLASSES, draw_scene

GUIDE = Path(__file__).parents[1] / "docs" / "labelling.md"
VIDEO_COUNT = 5
FRAME_COUNT = 26

# Small networks at a small size replace those that need a download.
TRAINING_FLAGS = {
    "runs/first": "unet_test_resnet --no-pretrained --size 64x64 --epochs 2 "
    "--set freeze_encoder=0 --set feature_crop=null",
    "runs/second": "--epochs 3",
    "runs/fast": "--no-pretrained --epochs 4",
}


def draw_frame(video, index):
    return draw_scene(video * FRAME_COUNT + index, 0)


def label_frames(directory):
    """Save the true masks as an annotation tool's export."""
    names = {path.name: parse_extracted_name(path.name) for path in Path(directory).glob("*.png")}
    masks = {name: draw_frame(int(video.removeprefix("op")), index)[1] for name, (video, index) in names.items()}
    write_coco(Path(directory, "annotations.json"), masks, [entry.name for entry in CLASSES])


@pytest.mark.slow
def test_guide_leads_from_videos_to_a_distilled_model(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("videos").mkdir()
    for video in range(VIDEO_COUNT):
        write_video(f"videos/op{video}.mp4", [draw_frame(video, index)[0] for index in range(FRAME_COUNT)])

    walkthrough = GUIDE.read_text(encoding="utf-8").partition("## Extracting frames")[0]
    outputs = {}
    for command in re.findall(r"^surgzoo (.+)$", walkthrough.replace("192x352", "64x64"), re.MULTILINE):
        arguments = shlex.split(command)
        outputs[arguments[-1]] = cli(*arguments, *shlex.split(TRAINING_FLAGS.get(arguments[-1], "")))
        if arguments[:2] == ["data", "extract"]:
            label_frames(arguments[-1])

    assert len(surgzoo.load_dataset("prelabels", "all")) == 60
    assert "left out: 1 validation or test video" in outputs["runs/fast"]
    results = [surgzoo.evaluate("runs/first/last", "batch1")]
    results += [surgzoo.evaluate(f"runs/{name}/last", ["batch1", "batch2"]) for name in ("second", "fast")]
    assert [result["frames"] for result in results] == [8] * 3
    assert [result["caveats"] for result in results] == [[]] * 3
    assert results[-1]["foreground_iou"] > 0.5
    assert Path("overlays/overlays/op1.mp4").is_file()
