"""The layout of MMSegmentation's custom datasets: img_dir/ beside ann_dir/."""

from pathlib import Path

from surgzoo.data import Listing, Tree, get_relative_name, parse_split_name
from surgzoo_plugins.datasets.common import create_layout_error
from surgzoo_plugins.mask_layouts.directories import assign_splits, pair_directories, skip_unlabeled_images

_CONFIG_NOTE = (
    "MMSegmentation keeps the class names and `reduce_zero_label` in its config, which is not read, so the mask "
    "value 0 is a class. For `reduce_zero_label=True`, set `ignore: [0, 255]` in dataset.yaml."
)


class MMSegmentation:
    """Reads img_dir/ and ann_dir/, with optional split directories above or below them."""

    generic = True

    @staticmethod
    def recognises(tree: Tree) -> bool:
        return bool(_find_directory_pairs(tree))

    def read(self, tree: Tree) -> Listing:
        directory_pairs = _find_directory_pairs(tree)
        if not directory_pairs:
            raise create_layout_error(tree.root, "MMSegmentation", "img_dir/ beside ann_dir/")
        listing = Listing(notes=[_CONFIG_NOTE], refines_directories=True)
        for image_directory, mask_directory in directory_pairs:
            listing.include(pair_directories(tree, image_directory, mask_directory))
        assign_splits(listing)
        if not any(frame.split == "test" for frame in listing.frames):
            test_images = [image for image in listing.unlabelled if _is_test_image(image, tree.root)]
            skip_unlabeled_images(listing, test_images, "of a test set without masks")
        return listing


def _find_directory_pairs(tree: Tree) -> list[tuple[Path, Path]]:
    candidates = ((tree.find_child(parent, "img_dir"), tree.find_child(parent, "ann_dir")) for parent in tree.files)
    return [(images, masks) for images, masks in candidates if images and masks and any(tree.iterate_images(masks))]


def _is_test_image(image: Path, root: Path) -> bool:
    directory_names = get_relative_name(image.parent, root).split("/")
    return any(parse_split_name(name, strict=True) == "test" for name in directory_names)
