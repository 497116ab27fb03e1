"""The tasks in Label Studio's JSON and JSON-MIN exports."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surgzoo.imaging import IMAGE_SUFFIXES
from surgzoo.utils import read_json
from surgzoo_plugins.annotations.label_studio_images import parse_url_path
from surgzoo_plugins.annotations.signatures import SIGNATURE_KEY, collect_signatures

JsonObject = dict[str, Any]

PRELABEL_TASK_ID = "prelabel"  # a task that `predict` wrote has no id until Label Studio imports it


class TaskKey(NamedTuple):
    """Identifies a task in any export of its project."""

    task_id: str
    image_path: str


class Submission(NamedTuple):
    """An annotation that was submitted and not cancelled, or the prediction in a task that `predict` wrote."""

    file: Path
    annotation_id: str
    regions: list[JsonObject]  # the `value` of each result, with the result's other keys
    rank: tuple[bool, str, bool] = (False, "", False)  # is ground truth, time of the last update, is not JSON-MIN
    signatures: frozenset[str] = frozenset()


def read_tasks(file: Path) -> Iterator[tuple[TaskKey, list[Submission]]]:
    """Yield each task of `file`. JSON-MIN repeats a task for each annotation. Exported predictions are not read."""
    content = read_json(file, _compact_geometry)
    for task in content if isinstance(content, list) else [content]:
        if not isinstance(task, dict):
            continue
        task_id = str(task.get("id"))
        if isinstance(task.get("data"), dict):
            data = task["data"]
            annotations = task.get("annotations") or task.get("completions") or ()
            if SIGNATURE_KEY in data and "id" not in task:
                task_id = PRELABEL_TASK_ID
                annotations = annotations or task.get("predictions") or ()
            submissions = [_parse_annotation(entry, file) for entry in annotations if not _is_cancelled(entry)]
        elif "annotation_id" in task:
            data = task
            submissions = [] if task["annotation_id"] is None else [_parse_minimal_annotation(task, file)]
        else:
            continue
        signatures = collect_signatures([data.get(SIGNATURE_KEY)])
        submissions = [submission._replace(signatures=signatures) for submission in submissions]
        yield TaskKey(task_id, _find_image_path(data, task_id)), submissions


def _compact_geometry(entry: JsonObject) -> JsonObject:
    """Convert the lists while the file is parsed, because they take several times the memory."""
    with suppress(TypeError, ValueError):  # reported later, with the image name
        if isinstance(entry.get("rle"), list):
            entry["rle"] = bytes(entry["rle"])
        elif isinstance(entry.get("points"), list):
            entry["points"] = np.array(entry["points"], float)
    return entry


def _is_cancelled(annotation: JsonObject) -> bool:
    return bool(annotation.get("was_cancelled") or annotation.get("skipped"))


def _parse_annotation(annotation: JsonObject, file: Path) -> Submission:
    results = annotation.get("result") or ()
    regions = [result | result["value"] for result in results if "value" in result]  # a relation has none
    rank = (bool(annotation.get("ground_truth")), _get_update_time(annotation), True)
    return Submission(file, str(annotation.get("id")), regions, rank)


def _parse_minimal_annotation(record: JsonObject, file: Path) -> Submission:
    regions = []
    for tag_name, values in record.items():
        if isinstance(values, list):
            regions += [{"from_name": tag_name} | value for value in values if isinstance(value, dict)]
    return Submission(file, str(record["annotation_id"]), regions, (False, _get_update_time(record), False))


def _get_update_time(annotation: JsonObject) -> str:
    return str(annotation.get("updated_at") or annotation.get("created_at") or "")


def _find_image_path(data: JsonObject, task_id: str) -> str:
    """Return the path of the task's image. Its key is whatever the project's labeling configuration names."""
    path_by_key = {key: parse_url_path(value) for key, value in data.items() if isinstance(value, str)}
    if "image" in path_by_key and not path_by_key["image"].startswith("data:"):
        return path_by_key["image"]
    paths = [path for path in path_by_key.values() if path.lower().endswith(IMAGE_SUFFIXES)]
    if len({path.rpartition("/")[2] for path in paths}) != 1:
        raise ValueError(
            f"expected the path of one image file in the data of task {task_id}, got {len(paths)} among the keys "
            f"{', '.join(data):.200}"
        )
    return max(paths, key=len)
