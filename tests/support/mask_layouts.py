"""Builds small datasets in the mask layouts of other tools."""

from support.builders import save_image
from support.public_datasets import create_stripes, write_unique_image
from surgzoo import check_data

FRAME_NAMES = [f"case{video}_{index:04}" for video in (1, 2, 3) for index in (0, 10)]


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def write_pair(image_path, mask_path, values=(0, 1, 2)):
    write_unique_image(image_path)
    save_image(create_stripes(*values), mask_path)


def write_roboflow_export(root, class_rows="0, background\n1, grasper\n2, liver"):
    for index, name in enumerate(FRAME_NAMES):
        directory = root / ("valid" if name.startswith("case3") else "train")
        stem = f"{name}_jpg.rf.{index:032x}"
        write_pair(directory / f"{stem}.jpg", directory / f"{stem}_mask.png")
        write_text(directory / "_classes.csv", f"Pixel Value, Class\n{class_rows}")
    return root


def write_voc_export(root, values=(0, 1, 2, 255)):
    for name in FRAME_NAMES:
        write_pair(root / "JPEGImages" / f"{name}.jpg", root / "SegmentationClass" / f"{name}.png", values)
    return root


def read_problems(root):
    return "\n".join(check_data(root)["problems"])
