"""CholecSeg8k: clips of laparoscopic cholecystectomy. It has no official split."""

import re
from pathlib import Path

from surgzoo.classes import Class
from surgzoo.data import Frame, Listing, PairingProblem, Tree, get_relative_name

CITATION = "Hong et al., 2020, arXiv:2012.12453"

CLASSES = (
    Class("Black Background", (50,), (127, 127, 127), "background"),
    Class("Abdominal Wall", (11,), (210, 140, 140), "anatomy"),
    Class("Liver", (21,), (255, 114, 114), "anatomy"),
    Class("Gastrointestinal Tract", (13,), (231, 70, 156), "anatomy"),
    Class("Fat", (12,), (186, 183, 75), "anatomy"),
    Class("Grasper", (31,), (170, 255, 0), "instrument"),
    Class("Connective Tissue", (23,), (255, 85, 0), "anatomy"),
    Class("Blood", (24,), (255, 0, 0), "anatomy"),
    Class("Cystic Duct", (25,), (255, 255, 0), "anatomy"),
    Class("L-hook Electrocautery", (32,), (169, 255, 184), "instrument"),
    Class("Gallbladder", (22,), (255, 160, 165), "anatomy"),
    Class("Hepatic Vein", (33,), (0, 50, 128), "anatomy"),
    Class("Liver Ligament", (5,), (111, 74, 0), "anatomy"),
)

IMAGE_STEM_SUFFIX = "_endo"

# Of the three masks of a frame, this is the ground truth. _mask.png contains only the annotator's strokes.
MASK_SUFFIX = "_watershed_mask.png"


class CholecSeg8k:
    """Reads the watershed masks. All clips of a video belong to the same video and patient."""

    @staticmethod
    def recognises(tree: Tree) -> bool:
        suffix = IMAGE_STEM_SUFFIX + MASK_SUFFIX
        return any(name.endswith(suffix) for names in tree.files.values() for name in names)

    def read(self, tree: Tree) -> Listing:
        listing = Listing(
            classes=CLASSES, ignore=(), public=True, name="CholecSeg8k", license="cc-by-nc-sa-4.0", credit=CITATION
        )
        for directory in tree.files:
            listing.include(_read_clip(tree, directory))
        return listing


def _read_clip(tree: Tree, directory: Path) -> Listing:
    listing = Listing()
    match = re.match(r"video\d+", tree.get_name(directory).lower())
    video = match[0] if match else None
    mask_by_stem = {
        name.removesuffix(MASK_SUFFIX): directory / name for name in tree.files[directory] if name.endswith(MASK_SUFFIX)
    }
    image_names = [name for name in tree.list_images(directory) if name.rpartition(".")[0].endswith(IMAGE_STEM_SUFFIX)]
    image_names.sort(key=lambda name: (len(name), name))  # the frame numbers are not zero-padded
    for name in image_names:
        image = directory / name
        mask = mask_by_stem.pop(name.rpartition(".")[0], None)
        if mask:
            listing.frames.append(Frame(get_relative_name(image, tree.root), image, mask, video, patient=video))
        else:
            listing.unlabelled[image] = f"has no {MASK_SUFFIX}"
    listing.problems += [PairingProblem(f"{mask} has no image.", masks=[mask]) for mask in mask_by_stem.values()]
    return listing
