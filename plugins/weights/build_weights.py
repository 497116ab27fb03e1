"""Trains a model of surgzoo-weights, scores the packaged files, and writes them with their model card."""

import argparse
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import timm

import surgzoo
from surgzoo import SurgzooError
from surgzoo.checkpoint.directory import read_config
from surgzoo.checkpoint.model_card import get_model_license
from surgzoo.classes import IGNORE_INDEX, ClassTable
from surgzoo.data import Dataset, Frame, open_dataset
from surgzoo.evaluation.confidence_intervals import MIN_UNIT_COUNT, compute_estimates, sum_by_group
from surgzoo.evaluation.metrics import Column, compute_class_scores, format_interval, format_percent, measure_frame
from surgzoo.evaluation.results import Interval
from surgzoo.model import Model, package_weights
from surgzoo.utils import format_count

STUDENT_SETTINGS = {
    "model": "segformer_mobilenetv3_large_100.ra_in1k",
    "decoder_args": {"width": 96},
    "size": (192, 352),
    "epochs": 12,
    "balance_videos": True,
    "teacher": "probe.endoscapes",
}
SETTINGS_BY_NAME: dict[str, dict[str, Any]] = {
    "probe.endoscapes": {"recipe": "few_shot"},
    "segformer.endoscapes": STUDENT_SETTINGS,
}
INSTRUMENT_CLASS = "tool"
MAX_FILE_BYTES = 10_000_000
TUNING_CAVEAT = "The recipe was tuned with these validation videos in view, so the scores may be biased upward."

SOURCE_DIRECTORY = Path(__file__).parent
PACKAGE_DIRECTORY = SOURCE_DIRECTORY / "surgzoo_weights"


class Domain(NamedTuple):
    """A dataset on which the instrument IoU is measured."""

    procedure: str
    dataset: str
    instrument_class: str
    split: str | None = None  # None selects every frame
    credit: str = ""
    note: str = ""


ENDOSCAPES = Domain("Cholecystectomy", "Endoscapes-Seg50, validation split", INSTRUMENT_CLASS, split="val")
CATARACT = Domain(
    "Cataract surgery",
    "Cataract-1K",
    "foreground",
    credit="Made and labelled by Ghamsarian et al., arXiv:2312.06295; CC BY 4.0. The binary masks are by Faraji, Yi, "
    "Heiferman and Rashidisabet.",
)
VOCALFOLDS = Domain(
    "Laryngeal surgery",
    "vocalfolds",
    "surgical tool",
    credit="Made and labelled by Laves, Bicker, Kahrs and Ortmaier, arXiv:1807.06081; CC BY 4.0.",
    note="The videos of vocalfolds are sequences from two operations, so their interval may be too narrow.",
)


class InstrumentScore(NamedTuple):
    frame_count: int
    video_count: int
    iou: float
    interval: Interval | None
    video_range: Interval


def select_frames(domain: Domain, dataset: Dataset) -> list[Frame]:
    """Return the frames to score. Raise if `dataset` is not the one that `domain` describes."""
    frames = [frame for frame in dataset.frames if domain.split in (None, frame.split)]
    if domain.instrument_class not in dataset.table.names or not frames or not all(frame.video for frame in frames):
        raise SurgzooError(
            f"{domain.dataset}: expected frames of known videos with the class {domain.instrument_class!r}, got "
            f"{format_count(len(frames), 'frame')} with {', '.join(dataset.table.names)}. Check the path."
        )
    return frames


def score_instruments(model: Model, dataset: Dataset, frames: Sequence[Frame], class_name: str) -> InstrumentScore:
    """Score the model's instrument class against the dataset's `class_name`, as a binary task."""
    predicted_id = model.config.classes.get_class_id(INSTRUMENT_CLASS)
    true_id = dataset.table.get_class_id(class_name)
    frame_sums = []
    for frame in frames:
        mask = dataset.read_mask(frame)
        ground_truth = np.where(mask == IGNORE_INDEX, IGNORE_INDEX, mask == true_id).astype(np.uint8)
        prediction = model.predict(frame.read_image(), precision="fp32") == predicted_id
        frame_sums.append(measure_frame(ground_truth, prediction.astype(np.uint8), num_classes=2).sums)

    videos, video_sums = sum_by_group([frame.video for frame in frames], np.array(frame_sums))
    estimate = compute_estimates(video_sums, ClassTable.create_numbered(2))["iou"]
    has_instruments = video_sums[:, 1, Column.GROUND_TRUTH_PIXELS] > 0
    video_ious = compute_class_scores(video_sums[has_instruments])["iou"][:, 1]
    return InstrumentScore(
        frame_count=len(frames),
        video_count=len(videos),
        iou=float(estimate.value[1]),
        interval=estimate.compute_interval(0, 1)[1],
        video_range=[float(video_ious.min()), float(video_ious.max())],
    )


def write_weights(checkpoint: Path, directory: Path) -> None:
    """Package `checkpoint` without a frozen encoder, which must equal timm's file, or else whole in half precision."""
    model = surgzoo.load(checkpoint)
    record = model.config.training
    if not record or record.chosen_by_validation or record.epoch != record.settings["epochs"]:
        raise SurgzooError(f"{checkpoint}: expected the last epoch of a run that finished without early stopping.")
    model.config = replace(model.config, training=replace(record, caveats=(*record.caveats, TUNING_CAVEAT)))
    if record.settings["freeze_encoder"] == "always":
        package_weights(model, directory, encoder=timm.get_pretrained_cfg(model.config.encoder).hf_hub_id)
    else:
        package_weights(model.half(), directory)
    for path in directory.iterdir():
        if path.stat().st_size > MAX_FILE_BYTES:
            raise SurgzooError(f"{path.name}: expected at most {MAX_FILE_BYTES:,} bytes, got {path.stat().st_size:,}.")


def load_package(directory: Path) -> Model:
    """Load `directory` as users will, under a name that an installed release does not have."""
    config, _ = read_config(directory)
    name = f"{config.decoder}.staged"
    card_path = directory.with_name("card.md")
    card_path.write_text(f"---\nweights: {{{name}: {{directory: {directory.name}}}}}\n---\n")
    surgzoo.register("card", "staged", card_path)
    return surgzoo.load(name)


def render_card(name: str, model: Model, endoscapes: Path, datasets: Mapping[Domain, Dataset]) -> str:
    """Evaluate `model`, and return its model card."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(SOURCE_DIRECTORY),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["format_count"] = format_count
    environment.filters["interval"] = partial(format_interval, "iou")
    environment.filters["percent"] = format_percent
    instrument_scores = {
        domain: score_instruments(model, dataset, select_frames(domain, dataset), domain.instrument_class)
        for domain, dataset in datasets.items()
    }
    return environment.get_template("model_card.md.jinja").render(
        name=name,
        config=model.config,
        record=model.config.training,
        license_id=get_model_license(model.config),
        result=surgzoo.evaluate(model, endoscapes, split="val"),
        instrument_class=INSTRUMENT_CLASS,
        instrument_scores=instrument_scores,
        min_video_count=MIN_UNIT_COUNT,
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SETTINGS_BY_NAME, help="a student needs its teacher to be installed")
    parser.add_argument("--endoscapes", type=Path, required=True, help="Endoscapes-Seg50, for training and scoring")
    parser.add_argument("--cataract", type=Path, required=True, help="Cataract-1K frames with binary instrument masks")
    parser.add_argument("--vocalfolds", type=Path, required=True, help="the vocalfolds dataset")
    parser.add_argument("--run", type=Path, required=True, help="the run directory, which is resumed if it exists")
    parser.add_argument("--out", type=Path, help="default: the model's directory in the package")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    paths = {ENDOSCAPES: arguments.endoscapes, CATARACT: arguments.cataract, VOCALFOLDS: arguments.vocalfolds}
    datasets = {domain: open_dataset(path) for domain, path in paths.items()}
    for domain, dataset in datasets.items():
        select_frames(domain, dataset)  # a wrong path fails before training

    name = arguments.name
    settings = SETTINGS_BY_NAME[name]
    if "teacher" in settings:  # the dataset has no further frames, so the teacher labels the training frames again
        settings = settings | {"unlabelled": arguments.endoscapes / "train_seg"}
    run = surgzoo.train(data=arguments.endoscapes, out=arguments.run, resume=True, **settings)
    output_directory = arguments.out or PACKAGE_DIRECTORY / name
    # The files are staged, so that a failure leaves the previous package intact.
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory, name)
        write_weights(run / "last", directory)
        model = load_package(directory)
        (directory / "README.md").write_text(render_card(name, model, arguments.endoscapes, datasets), encoding="utf-8")
        shutil.copytree(directory, output_directory, dirs_exist_ok=True)
    print(f"Wrote {name} to {output_directory}")


if __name__ == "__main__":
    main()
