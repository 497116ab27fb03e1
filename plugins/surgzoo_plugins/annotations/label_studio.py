"""Label Studio's JSON and JSON-MIN exports, and its PNG export of brush masks beside either."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from surgzoo.data import Frame, Tree
from surgzoo.errors import DatasetError
from surgzoo_plugins.annotations.base import IGNORE_LABEL, AnnotatedImage, AnnotationReader, format_examples
from surgzoo_plugins.annotations.detection import MAX_SAMPLED_FILES, find_files_by_signature
from surgzoo_plugins.annotations.image_locator import ImageLocator
from surgzoo_plugins.annotations.label_studio_brush import create_exported_mask
from surgzoo_plugins.annotations.label_studio_images import TaskImageLocator
from surgzoo_plugins.annotations.label_studio_shapes import is_brush_region, parse_regions
from surgzoo_plugins.annotations.label_studio_tasks import PRELABEL_TASK_ID, Submission, TaskKey, read_tasks
from surgzoo_plugins.annotations.painter import LabelMap
from surgzoo_plugins.annotations.shapes import Annotation, Shape, parse_label
from surgzoo_plugins.annotations.upload_names import remove_random_prefixes

_SIGNATURES = (
    b'"from_name"', b'"to_name"', b'"original_width"', b'"polygonlabels"', b'"brushlabels"', b'"was_cancelled"',
    b'"completed_by"', b'"annotation_id"', b'"lead_time"', b'"file_upload"',
    b'"surgzoo_prediction"', b'"model_version":"surgzoo"',  # all that a pre-label without foreground has
)  # fmt: skip
_TASK_SIGNATURES = (b'"id"', b'"data"')  # beside PNG masks, a file need not have annotations

# task-ID-annotation-ID-by-USER-TAG-LABEL-INDEX.png
_MASK_NAME = re.compile(r"task-(\d+)-annotation-(\d+)-by-[^-]*-[^-]+-(.+)-(\d+)\.png", re.IGNORECASE)


class _ExportedMask(NamedTuple):
    """One brush region as a PNG file. These sort in painting order, since the names have no z-order."""

    annotation_id: int
    label: str
    region_index: int
    file: Path


class LabelStudio(AnnotationReader):
    """Reads Label Studio tasks. Regions are painted in the order of the annotation."""

    format_name = "Label Studio"
    fallback = True  # its COCO export or converted masks are often kept beside the JSON

    @staticmethod
    def recognises(tree: Tree) -> bool:
        files = find_files_by_signature(tree, ".json", _SIGNATURES, MAX_SAMPLED_FILES)
        return any(files) or bool(_find_exported_masks(tree))

    def collect_images(self, tree: Tree) -> list[AnnotatedImage]:
        masks_by_task = _find_exported_masks(tree)
        locator = ImageLocator(tree, self.images)
        task_locator = TaskImageLocator(locator)
        annotated_images = []
        image_problems = []
        for key, submission in self._select_submissions(tree, masks_by_task):
            try:
                image = task_locator.find_image(key.image_path, submission.file)
            except DatasetError as error:
                image_problems.append(str(error))
                continue
            masks = _select_masks(masks_by_task.get(key.task_id, []), submission)
            with self.record_problems(submission.file, image.name):
                annotated_images.append(_create_annotated_image(image, submission, masks, tree))
        if image_problems:  # the export has no images, so usually all are missing
            repetitions = f" In all, {len(image_problems):,} tasks have no image." if image_problems[1:] else ""
            self.listing.problems.append(image_problems[0] + repetitions)
        unlabeled_images = [item.image for item in annotated_images if IGNORE_LABEL in item.shape_counts["region"]]
        self._record_note("Regions without a label are ignored", unlabeled_images, "frame")
        if not masks_by_task:  # which would be counted as images
            self.record_unlisted_images(annotated_images, locator.image_tree)
        return annotated_images

    def create_frames(self, annotated_images: Sequence[AnnotatedImage], label_map: LabelMap, root: Path) -> list[Frame]:
        return remove_random_prefixes(super().create_frames(annotated_images, label_map, root))

    def _select_submissions(
        self, tree: Tree, masks_by_task: dict[str, list[_ExportedMask]]
    ) -> list[tuple[TaskKey, Submission]]:
        """Return one annotation of each task that has any: the ground truth, or else the most recently updated."""
        submissions_by_task = self._read_submissions(tree, masks_by_task)
        selected_submissions = []
        skipped_paths = []
        ambiguous_paths = []
        for key, submissions in submissions_by_task.items():
            if not submissions:
                skipped_paths.append(key.image_path)
                continue
            submission = max(reversed(submissions), key=lambda submission: submission.rank)
            if any(other.annotation_id != submission.annotation_id for other in submissions):
                ambiguous_paths.append(key.image_path)
            selected_submissions.append((key, submission))
        if skipped_paths and not (selected_submissions or self.listing.problems):
            raise DatasetError(
                f"No Label Studio task in {tree.root} has a submitted annotation. Predictions, drafts and skipped "
                "tasks are not ground truth. Submit annotations, and export them again."
            )
        self._record_note("Skipped, because no annotation was submitted", skipped_paths, "task")
        self._record_note(
            "Of several annotations, the ground truth or else the latest is read", ambiguous_paths, "task"
        )
        return selected_submissions

    def _read_submissions(
        self, tree: Tree, masks_by_task: dict[str, list[_ExportedMask]]
    ) -> dict[TaskKey, list[Submission]]:
        """Merge the tasks of all files, which may be successive exports of one project."""
        submissions_by_task = defaultdict[TaskKey, list[Submission]](list)
        signatures = (*_SIGNATURES, *_TASK_SIGNATURES) if masks_by_task else _SIGNATURES
        file_by_task = {}
        for file in find_files_by_signature(tree, ".json", signatures):
            with self.record_problems(file):
                for key, submissions in read_tasks(file):
                    submissions_by_task[key] += submissions
                    file_by_task[key] = file
        for key in file_by_task:
            if key.task_id != PRELABEL_TASK_ID:  # an export supersedes the pre-labels that were imported
                submissions_by_task.pop(key._replace(task_id=PRELABEL_TASK_ID), None)
        for key, submissions in submissions_by_task.items():
            annotation_ids = sorted({mask.annotation_id for mask in masks_by_task.get(key.task_id, ())})
            if annotation_ids and not any(submission.regions for submission in submissions):
                # The JSON only maps the task to its image.
                submissions[:] = [Submission(file_by_task[key], str(number), []) for number in annotation_ids]
        task_ids = {key.task_id for key in submissions_by_task}
        orphan_files = [
            mask.file for task_id in sorted(masks_by_task.keys() - task_ids) for mask in masks_by_task[task_id]
        ]
        if orphan_files and not self.listing.problems:
            self.listing.problems.append(
                f"Label Studio names a PNG mask for its task, not its image, and no JSON file in {tree.root} has the "
                f"task of {format_examples(orphan_files, 'mask')}. Export the project as JSON too, into that directory."
            )
        return submissions_by_task

    def _record_note(self, text: str, examples: Sequence[object], noun: str) -> None:
        if examples:
            self.listing.notes.append(f"{text}: {format_examples(examples, noun)}.")


def _find_exported_masks(tree: Tree) -> dict[str, list[_ExportedMask]]:
    """Return the PNG masks by task id."""
    masks_by_task = defaultdict(list)
    for directory, names in tree.files.items():
        for match in filter(None, map(_MASK_NAME.fullmatch, names)):
            task_id, annotation_id, label, region_index = match.groups()
            mask = _ExportedMask(int(annotation_id), label, int(region_index), directory / match[0])
            masks_by_task[task_id].append(mask)
    return masks_by_task


def _select_masks(masks: Sequence[_ExportedMask], submission: Submission) -> list[_ExportedMask]:
    """Return the PNG masks of `submission`, unless it has the brush regions that they were decoded from."""
    if any(region.get("rle") for region in submission.regions):
        return []
    return sorted(mask for mask in masks if str(mask.annotation_id) == submission.annotation_id)


def _create_annotated_image(
    image: Path, submission: Submission, masks: Sequence[_ExportedMask], tree: Tree
) -> AnnotatedImage:
    files = [mask.file for mask in masks]
    if file := next(filter(tree.escapes_root, files), None):
        raise DatasetError(f"A symlink resolves {file} to a path outside the dataset. Copy the mask into the dataset.")
    mask_shapes = [Shape(parse_label(mask.label), "region", partial(create_exported_mask, mask.file)) for mask in masks]
    regions = [region for region in submission.regions if not (masks and is_brush_region(region))]
    annotation = parse_regions(regions, mask_shapes)
    return AnnotatedImage(
        image=image,
        annotation_file=submission.file,
        read_annotation=partial(Annotation, *annotation),
        shape_counts=annotation.count_shapes(),
        subset="/".join(submission.file.parts[len(tree.root.parts) :]),
        other_sources=files,
        signatures=submission.signatures,
    )
