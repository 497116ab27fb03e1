"""Cataract-1K: cataract surgery. Its overlapping polygons are released in both Supervisely and COCO format."""

import re
from collections.abc import Iterable
from dataclasses import replace

from surgzoo.classes import IGNORE_INDEX, Class, normalize_class_name
from surgzoo.data import Frame, Listing, Tree
from surgzoo_plugins.annotations.base import format_label_counts, sum_shape_counts
from surgzoo_plugins.annotations.coco import Coco
from surgzoo_plugins.annotations.painter import LabelMap
from surgzoo_plugins.annotations.rasterization import create_pillow_polygon
from surgzoo_plugins.annotations.supervisely import Supervisely
from surgzoo_plugins.datasets.common import find_child_directories, get_fold

CITATION = (
    'Ghamsarian et al., "Cataract-1K Dataset for Deep-Learning-Assisted Analysis of Cataract Surgery Videos", '
    "Scientific Data 11, 373, 2024, doi:10.1038/s41597-024-03193-4, arXiv:2312.06295"
)

# The normalized annotation labels of each class, including the spellings in the authors' older scripts.
LabelsByClass = dict[str, tuple[str, ...]]

ANATOMY_LABELS: LabelsByClass = {"cornea": ("cornea",), "pupil": ("pupil",), "lens": ("lens", "lense")}

INSTRUMENT_LABELS: LabelsByClass = {
    "knife": ("slit knife", "incision knife"),
    "gauge_cystotome_spatula": ("gauge", "capsulorhexis cystotome", "spatula", "rhexis"),
    "phacoemulsification_tip": ("phacoemulsification tip", "phaco tip"),
    "irrigation_aspiration": ("irrigation aspiration", "ia"),
    "lens_injector": ("lens injector", "cartridge"),
    "forceps": ("katena forceps", "capsulorhexis forceps", "rhexis forceps"),
}

BINARY_LABELS = {"instrument": tuple(label for labels in INSTRUMENT_LABELS.values() for label in labels)}

LABELS_BY_TASK = {"anatomy": ANATOMY_LABELS | BINARY_LABELS, "instruments": INSTRUMENT_LABELS, "binary": BINARY_LABELS}

LABELS_BY_LAYER = ANATOMY_LABELS | BINARY_LABELS  # the z-order in every task, bottom first

FOLDS = (
    (5013, 5014, 5057, 5058, 5104, 5334),
    (5063, 5299, 5316, 5317, 5319, 5335),
    (5017, 5032, 5301, 5309, 5315, 5325),
    (5015, 5300, 5303, 5304, 5305, 5329),
    (5016, 5051, 5072, 5180, 5340, 5353),
)

_CASE_DIRECTORY_PATTERN = re.compile(r"case_(5\d{3})", re.IGNORECASE)


class PillowSupervisely(Supervisely):
    """Fills polygons as the authors' scripts do, so that scores are comparable with theirs."""

    create_polygon = staticmethod(create_pillow_polygon)


class Cataract1K:
    """Reads the Supervisely annotations, or else the COCO ones, with the official folds.

    Args:
        task: "anatomy" (5 classes), "instruments" (7 classes) or "binary".
    """

    tasks = tuple(LABELS_BY_TASK)

    def __init__(self, task: str) -> None:
        self.labels_by_class = LABELS_BY_TASK[task]

    @staticmethod
    def recognises(tree: Tree) -> bool:
        has_images = bool(find_child_directories(tree, _CASE_DIRECTORY_PATTERN.pattern, "img"))
        return has_images and (Supervisely.recognises(tree) or Coco.recognises(tree))

    def read(self, tree: Tree) -> Listing:
        reader = PillowSupervisely() if Supervisely.recognises(tree) else Coco()
        annotated_images = reader.collect_images(tree)
        listing = reader.listing
        label_counts = sum_shape_counts(annotated_images)["region"]
        label_map = self._create_label_map(list(label_counts))
        unknown_counts = {label: count for label, count in label_counts.items() if label not in label_map.layers}
        if unknown_counts:
            listing.notes.append(
                f"Undocumented labels, ignored where no other shape covers them: {format_label_counts(unknown_counts)}."
            )
        frames = reader.create_frames(annotated_images, label_map, tree.root)
        return replace(
            listing,
            frames=[_assign_case(tree, frame) for frame in frames],
            classes=self._create_classes(),
            public=True,
            name="Cataract-1K",
            license="cc-by-4.0",
            credit=CITATION,
        )

    def _create_label_map(self, labels: list[str]) -> LabelMap:
        layers = _map_labels_to_ids(labels, LABELS_BY_LAYER)
        class_ids = _map_labels_to_ids(labels, self.labels_by_class)
        values = {}
        for label in labels:
            # Unknown labels stay in the lowest layer, so they are ignored only where no known object covers them.
            default_value = 0 if label in layers else IGNORE_INDEX
            values[label] = class_ids.get(label, default_value)
        return LabelMap(values, layers)

    def _create_classes(self) -> tuple[Class, ...]:
        classes = [Class("background", (0,), group="anatomy")]
        for value, name in enumerate(self.labels_by_class, 1):
            group = "anatomy" if name in ANATOMY_LABELS else "instrument"
            classes.append(Class(name, (value,), group=group))
        return tuple(classes)


def _map_labels_to_ids(labels: Iterable[str], labels_by_class: LabelsByClass) -> dict[str, int]:
    """Return the 1-based index of the class of each label. Labels without a class are omitted."""
    id_by_label: dict[str, int] = {}
    for class_id, class_labels in enumerate(labels_by_class.values(), 1):
        id_by_label |= dict.fromkeys(class_labels, class_id)
    normalized_labels = {label: normalize_class_name(label) for label in labels}
    return {label: id_by_label[key] for label, key in normalized_labels.items() if key in id_by_label}


def _assign_case(tree: Tree, frame: Frame) -> Frame:
    """Set the video, patient and fold from the directory name, because the files of case_5315 are named case_53153."""
    match = _CASE_DIRECTORY_PATTERN.fullmatch(tree.get_name(frame.image.parent.parent))
    if not match:
        return replace(frame, patient=frame.video)
    video = f"case{match[1]}"
    return replace(frame, video=video, patient=video, fold=get_fold(int(match[1]), FOLDS))
