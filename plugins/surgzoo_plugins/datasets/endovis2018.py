"""EndoVis 2018: robotic scene segmentation."""

import re
from pathlib import Path

from surgzoo.classes import Class
from surgzoo.data import Listing, Tree, get_relative_name, pair_files
from surgzoo.utils import format_count
from surgzoo_plugins.datasets.common import find_child_directories, parse_last_number

CITATION = 'Allan et al., "2018 Robotic Scene Segmentation Challenge", 2020, arXiv:2001.11190'

CLASSES = tuple(
    Class(name, (color,), color, group)
    for name, color, group in (
        ("background-tissue", (0, 0, 0), "anatomy"),
        ("instrument-shaft", (0, 255, 0), "instrument"),
        ("instrument-clasper", (0, 255, 255), "instrument"),
        ("instrument-wrist", (125, 255, 12), "instrument"),
        ("kidney-parenchyma", (255, 55, 0), "anatomy"),
        ("covered-kidney", (24, 55, 125), "anatomy"),
        ("thread", (187, 155, 25), "instrument"),
        ("clamps", (0, 255, 125), "instrument"),
        ("suturing-needle", (255, 255, 125), "instrument"),
        ("suction-instrument", (123, 15, 175), "instrument"),
        ("small-intestine", (124, 155, 5), "anatomy"),
        ("ultrasound-probe", (12, 255, 141), "instrument"),
    )
)

TEST_FRAME_COUNTS = (249, 250)  # per sequence


class EndoVis2018:
    """Reads `seq_N/left_frames` and the color masks in `seq_N/labels`, with the official test set."""

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return bool(_find_image_directories(tree))

    def read(self, tree: Tree) -> Listing:
        listing = Listing(classes=CLASSES, ignore=(), public=True, name="EndoVis 2018", credit=CITATION)
        skipped_images = []
        for image_directory in _find_image_directories(tree):
            sequence_directory = image_directory.parent
            is_test = _is_test_sequence(tree, image_directory)
            mask_directory = tree.find_child(sequence_directory, "labels")
            if not mask_directory:
                if not is_test:
                    listing.problems.append(f"{sequence_directory} has no labels/ directory. Download it again.")
                continue
            sequence = pair_files(tree.root, image_directory, mask_directory)
            if last_image := _find_unlabeled_last_image(sequence):
                del sequence.unlabelled[last_image]
                skipped_images.append(last_image)
            sequence_number = parse_last_number(tree.get_name(sequence_directory))
            if is_test:
                listing.include(sequence, video=f"test_seq_{sequence_number}", split="test")
            else:
                listing.include(sequence, video=f"seq_{sequence_number}", split="train")
        if skipped_images:
            listing.notes.append(
                f"Not used: {format_count(len(skipped_images), 'unlabeled frame')} at the end of a sequence, such as "
                f"{skipped_images[0]}."
            )
        return listing


def _find_image_directories(tree: Tree) -> list[Path]:
    return find_child_directories(tree, r"seq_\d+", "left_frames")


def _is_test_sequence(tree: Tree, image_directory: Path) -> bool:
    """Decide by path or by frame count, because the test sequences reuse the names seq_1 to seq_4."""
    relative_name = get_relative_name(image_directory.parent, tree.root)
    tokens = re.split("[^a-z]+", relative_name.lower())
    return "test" in tokens or "testing" in tokens or len(tree.list_images(image_directory)) in TEST_FRAME_COUNTS


def _find_unlabeled_last_image(sequence: Listing) -> Path | None:
    """Return the last image if it has no mask, as in some released sequences. Other gaps are incomplete downloads."""
    if not (sequence.frames and sequence.unlabelled):
        return None
    last_image = max(sequence.unlabelled)
    return last_image if last_image > sequence.frames[-1].image else None
