"""Image decoding and visualization. `__all__` lists what dataset plugins use."""

from surgzoo.imaging.io import IMAGE_SUFFIXES, MAX_PIXELS, open_image, read_image_size

__all__ = ["IMAGE_SUFFIXES", "MAX_PIXELS", "open_image", "read_image_size"]
