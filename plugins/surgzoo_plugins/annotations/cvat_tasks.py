"""Derives the video of each frame from its CVAT task."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree.ElementTree import Element

from surgzoo.data import Frame, infer_videos

_DUPLICATE_SUFFIX = re.compile(r"_\d+(?=\.\w+$)")  # a project export renames a duplicate x.png to x_1.png
_EXTRACTED_NAME = re.compile(r".+__frame\d{6,}\.\w+")  # from `data extract`


class Task(NamedTuple):
    """A `<task>` element. The field names are the tags of its children."""

    id: str
    name: str
    source: str  # the name of the video file; empty in an image task
    start_frame: str


class TaskImage(NamedTuple):
    """An image and the task that contains it."""

    task: Task | None  # a job export has no task
    name: str  # as written in the annotation file


def read_tasks(root: Element) -> dict[str, Task]:
    """Return the tasks of an annotation file by id."""
    tasks = {}
    for element in root.iterfind("meta//task"):
        task = Task._make(element.findtext(tag, "") for tag in Task._fields)
        if task.id or task.name or task.source:
            tasks[task.id] = task
    return tasks


def assign_videos(images: Sequence[TaskImage]) -> list[str | None]:
    """Return the video of each image: its task, merged with the other tasks that contain frames of the same video.

    None means that the video is inferred from the image path. That applies if all tasks merge into one group, because
    tasks are then only batches of work, each of which may contain many videos. It also applies if every name states
    its video.
    """
    from scipy.cluster.hierarchy import DisjointSet

    if all(_EXTRACTED_NAME.fullmatch(image.name) for image in images):
        return [None] * len(images)
    tasks = list(dict.fromkeys(image.task for image in images if image.task))
    original_names = _restore_names(images)
    groups = DisjointSet(tasks)
    for first_task, *other_tasks in _group_tasks_by_video(images, original_names):
        for other_task in other_tasks:
            groups.merge(first_task, other_task)
    has_renamed_images = original_names != [image.name for image in images]
    has_video_tasks = any(task.source for task in tasks)
    if groups.n_subsets == 1 and not (has_renamed_images or has_video_tasks):
        return [None] * len(images)
    first_task_by_group = {groups[task]: task for task in reversed(tasks)}
    video_names = _create_video_names(list(first_task_by_group.values()))
    video_by_group = dict(zip(first_task_by_group, video_names, strict=True))
    return [video_by_group[groups[image.task]] if image.task else None for image in images]


def _create_video_names(tasks: Sequence[Task]) -> list[str]:
    """Return a video name for each task. The task id disambiguates equal names."""
    names = [task.source or task.name or "task" for task in tasks]
    name_counts = Counter(name.casefold() for name in names)
    return [
        name if name_counts[name.casefold()] == 1 else f"{name} (task {task.id})"
        for name, task in zip(names, tasks, strict=True)
    ]


def _restore_names(images: Sequence[TaskImage]) -> list[str]:
    """Return the image names without the suffix that CVAT appends to a name that another task also uses."""
    task_by_name = {image.name: image.task for image in images}
    names = []
    for task, name in images:
        base_name = _DUPLICATE_SUFFIX.sub("", name)
        is_renamed = task_by_name.get(base_name, task) != task
        names.append(base_name if is_renamed else name)
    return names


def _group_tasks_by_video(images: Sequence[TaskImage], names: Sequence[str]) -> list[list[Task]]:
    """Return, for each video name, the tasks that contain its frames."""
    frames = infer_videos([Frame(name, Path(name), Path(name), local_path=name) for name in names])
    # By video name, then by position in the video: the start frame of a video task, or the image name.
    tasks_by_video = defaultdict[str, dict[str, set[Task]]](lambda: defaultdict(set))
    for (task, _), frame in zip(images, frames, strict=True):
        if task and task.source:
            source_stem = PurePosixPath(task.source).stem.casefold()
            tasks_by_video[source_stem][task.start_frame].add(task)
        elif task and frame.video:
            tasks_by_video[frame.video][frame.key].add(task)
    groups = []
    for video, tasks_by_position in tasks_by_video.items():
        # A name without a number whose positions repeat across tasks, such as out_0001.png or video.mp4, is a default.
        has_repeated_position = any(len(tasks) > 1 for tasks in tasks_by_position.values())
        is_default_name = has_repeated_position and not re.search(r"\d", video)
        if not is_default_name:
            groups.append(sorted(set().union(*tasks_by_position.values())))
    return groups
