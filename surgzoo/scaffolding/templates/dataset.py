"""A dataset reader. Once it is installed, `surgzoo data check DIR` detects the layout."""

from surgzoo.classes import Class
from surgzoo.data import Listing, Tree, pair_files


class Example:
    """Reads images from <video>/example_frames/ and masks from <video>/example_masks/."""

    @staticmethod
    def recognises(tree: Tree) -> bool:
        """This is called for every dataset, so test for something that is unique to this layout."""
        return bool(tree.find("example_frames"))

    def read(self, tree: Tree) -> Listing:
        classes = (Class("background", (0,)), Class("instrument", (255,)))  # names and mask values
        listing = Listing(classes=classes, name="example", license=None, credit=None)
        for image_directory in tree.find("example_frames"):
            mask_directory = image_directory.with_name("example_masks")
            pairs = pair_files(tree.root, image_directory, mask_directory)
            listing.include(pairs, video=image_directory.parent.name)
        return listing
