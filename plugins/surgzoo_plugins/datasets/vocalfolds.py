"""vocalfolds: laryngeal laser surgery on two patients."""

import re
from dataclasses import replace
from pathlib import Path

from surgzoo.classes import Class
from surgzoo.data import Listing, Tree, infer_videos, pair_files
from surgzoo_plugins.datasets.common import create_layout_error

CITATION = (
    'Laves et al., "A Dataset of Laryngeal Endoscopic Images with Comparative Study on Convolution Neural Network '
    'Based Semantic Segmentation", IJCARS, arXiv:1807.06081'
)

CLASSES = (
    Class("void", (0,), group="void"),  # unlabeled area, not a tissue
    Class("vocal folds", (1,), group="anatomy"),
    Class("other tissue", (2,), group="anatomy"),
    Class("glottal space", (3,), group="anatomy"),
    Class("pathology", (4,), group="anatomy"),
    Class("surgical tool", (5,), group="instrument"),
    Class("intubation", (6,), group="instrument"),
)

_MASK_NAME_PATTERN = re.compile(r"patient[12]/seq[1-8]/\d{4}(_\w)?\.\w+")


class VocalFolds:
    """Reads `img/` and `annot/`, in which each `patientN/seqN` directory is one video."""

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return _find_dataset_directory(tree) is not None

    def read(self, tree: Tree) -> Listing:
        directory = _find_dataset_directory(tree)
        if not directory:
            raise create_layout_error(tree.root, "vocalfolds", "img/ beside masks such as annot/patient1/seq1/0001.png")
        listing = pair_files(tree.root, directory / "img", directory / "annot")
        frames_with_patients = infer_videos(listing.frames)
        return replace(
            listing,
            frames=[replace(frame, video=frame.local_path.rpartition("/")[0]) for frame in frames_with_patients],
            classes=CLASSES,
            public=True,
            name="vocalfolds",
            license="cc-by-4.0",
            credit=CITATION,
        )


def _find_dataset_directory(tree: Tree) -> Path | None:
    """Return the first directory with img/ and annot/ in which every mask name matches `_MASK_NAME_PATTERN`."""
    for mask_directory in tree.find("annot"):
        if mask_directory.parent / "img" not in tree.files:
            continue
        mask_names = [name for name, _ in tree.create_subtree(mask_directory).iterate_images()]
        if mask_names and all(map(_MASK_NAME_PATTERN.fullmatch, mask_names)):
            return mask_directory.parent
    return None
