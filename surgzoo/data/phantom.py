"""The `phantom` dataset: synthetic laparoscopic scenes, for trying surgzoo without patient data.

The pixels are reproducible, so the order of the random draws must not change.
"""

from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from surgzoo.classes import Class
from surgzoo.data.dataset import Frame, Listing

PHANTOM_NAME = "phantom"
HEIGHT = 96
WIDTH = 128
VIDEOS_BY_SPLIT = {"train": range(16), "val": range(16, 20), "test": range(20, 24)}
FRAMES_PER_VIDEO = 4

_BACKGROUND_ID = 0
_ORGAN_ID = 1
_TOOL_ID = 2
CLASSES = (Class("background", (_BACKGROUND_ID,)), Class("organ", (_ORGAN_ID,)), Class("tool", (_TOOL_ID,)))


def create_phantom_listing() -> Listing:
    """Write the dataset into a temporary directory that lives as long as the returned listing."""
    directory = TemporaryDirectory(prefix="surgzoo-phantom-")
    frames = []
    for split, videos in VIDEOS_BY_SPLIT.items():
        for video, index in product(videos, range(FRAMES_PER_VIDEO)):
            video_name = f"synthetic{video:02}"
            file_name = f"{video_name}_{index}.png"
            image_path = Path(directory.name, file_name)
            mask_path = Path(directory.name, f"mask_{file_name}")
            image, mask = draw_scene(video, index)
            Image.fromarray(image).save(image_path, compress_level=1)
            Image.fromarray(mask).save(mask_path, compress_level=1)
            frames.append(Frame(file_name, image_path, mask_path, video=video_name, split=split))
    return Listing(
        frames,
        classes=CLASSES,
        name=PHANTOM_NAME,
        license="apache-2.0",
        synthetic=True,
        format=PHANTOM_NAME,
        scratch=directory,
    )


def create_sample_frame(index: int, size: tuple[int, int]) -> np.ndarray:
    """Return the first frame of video `index` as uint8 RGB, resized to `size` (height, width)."""
    height, width = size
    image, _ = draw_scene(index, 0)
    return np.array(Image.fromarray(image).resize((width, height)))


def draw_scene(video: int, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Render a synthetic laparoscopic frame and its ground truth. The result depends only on the arguments.

    Args:
        video: Non-negative seed of the tissue colors, the organ's shape and the field of view.
        index: Non-negative frame number, which seeds the positions of the organ and the tools.

    Returns:
        A 96x128x3 uint8 RGB image, and a 96x128 uint8 mask with 0 for background, 1 for organ and 2 for tool.

    Raises:
        ValueError: `video` is negative.
    """
    video_rng = np.random.default_rng(video)
    frame_rng = np.random.default_rng([video, index + 1])
    y, x = (np.mgrid[:HEIGHT, :WIDTH] - np.reshape([HEIGHT, WIDTH], (2, 1, 1)) / 2) / HEIGHT

    tissue_color = video_rng.normal([175, 75, 70], [18, 12, 10])
    tissue_shading = 0.7 + 0.5 * _sample_smooth_noise(frame_rng, 6)
    image = tissue_color * tissue_shading[..., None]
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)

    def fill_region(region: np.ndarray, color: np.ndarray, shading: np.ndarray, class_id: int) -> None:
        image[region] = color * shading[region][:, None]
        mask[region] = class_id

    fat_region = _sample_smooth_noise(frame_rng, 5) > 0.72
    fat_color = video_rng.normal([215, 165, 85], 10)
    fat_shading = 0.8 + 0.3 * _sample_smooth_noise(frame_rng, 24)
    fill_region(fat_region, fat_color, fat_shading, _BACKGROUND_ID)

    organ_center = frame_rng.uniform(-0.22, 0.22, 2)
    axial, lateral = _transform_coordinates(x, y, organ_center, angle=frame_rng.uniform(0, np.pi))
    major_radius = video_rng.uniform(0.25, 0.4)
    minor_radius = video_rng.uniform(0.14, 0.24)
    organ_distance = np.hypot(axial / major_radius, lateral / minor_radius) + 0.3 * _sample_smooth_noise(frame_rng, 5)
    organ_color = video_rng.normal([135, 150, 115], 12)
    fill_region(organ_distance < 1.15, organ_color, 1.2 - 0.4 * organ_distance, _ORGAN_ID)

    for _ in range(frame_rng.integers(1, 3)):
        hinge = frame_rng.uniform(-0.25, 0.25, 2)
        axial, lateral = _transform_coordinates(x, y, hinge, angle=frame_rng.uniform(0, 2 * np.pi))
        shaft_radius = frame_rng.uniform(0.035, 0.055) + 0.03 * axial.clip(0)
        shaft_region = np.abs(lateral) < shaft_radius
        jaw_region = (axial > -0.14) & (np.abs(np.abs(lateral) + 0.3 * axial) < 0.028)
        tool_color = frame_rng.uniform(70, 190) * np.array([0.95, 1, 1.08])
        tool_shading = 1.2 - 0.5 * np.abs(lateral) / shaft_radius
        fill_region(np.where(axial > 0, shaft_region, jaw_region), tool_color, tool_shading, _TOOL_ID)

    center_distance = np.hypot(x, y)
    vignette = 1.05 - 1.1 * center_distance**2
    highlights = 900 * (_sample_smooth_noise(frame_rng, 30) - 0.93).clip(0)
    image = image * vignette[..., None] + highlights[..., None]
    is_outside_view = center_distance > video_rng.uniform(0.6, 0.72)
    image[is_outside_view] = 0
    mask[is_outside_view] = _BACKGROUND_ID

    sensor_noise = frame_rng.normal(0, 4, image.shape)
    return (image + sensor_noise).clip(0, 255).astype(np.uint8), mask


def _sample_smooth_noise(rng: np.random.Generator, grid_size: int) -> np.ndarray:
    """Return a random grid upsampled to the frame size, with values approximately in [0, 1]."""
    grid = Image.fromarray(rng.random((grid_size, grid_size), np.float32))
    return np.asarray(grid.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))


def _transform_coordinates(
    x: np.ndarray, y: np.ndarray, origin: np.ndarray, angle: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates parallel and perpendicular to the line through `origin` at `angle`."""
    offset_x = x - origin[0]
    offset_y = y - origin[1]
    axial = offset_x * np.cos(angle) + offset_y * np.sin(angle)
    lateral = offset_y * np.cos(angle) - offset_x * np.sin(angle)
    return axial, lateral
