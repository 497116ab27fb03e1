"""Writes minimal exports of annotation tools. Every image is 48x64."""

import base64
import io
import json
import pickle

import numpy as np
from PIL import Image

from support.builders import create_scene, save_image
from surgzoo.data import open_dataset

HEIGHT = 48
WIDTH = 64
SIZE = {"height": HEIGHT, "width": WIDTH}

SHAPE_FORMATS = ["coco", "cvat_xml", "labelme", "supervisely"]

TRIANGLE = [[0, 0], [9, 0], [9, 9]]

CVAT_META = """<meta><task><name>op 1</name><original_size><width>64</width><height>48</height></original_size>
<labels><label><name>tool</name></label><label><name>liver</name><color>#ff0000</color></label></labels></task></meta>"""


def write_file(path, content, encoding="utf-8"):
    """Write `content` as text if it is a string, or else as JSON."""
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding)
    return path


def write_image(path, seed=0):
    image, _ = create_scene(seed)
    return save_image(image, path)


def create_box_points(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def create_coco_ring(left, top, right, bottom):
    return np.ravel(create_box_points(left, top, right, bottom)).tolist()


CUBOID_POINTS = [*create_box_points(20, 10, 30, 20), *create_box_points(26, 14, 40, 30)]


def create_mask(*boxes):
    """Fill each (value, left, top, right, bottom) in order. `right` and `bottom` are exclusive."""
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for value, left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = value
    return mask


def encode_base64_png(pixels, compress=bytes):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return base64.b64encode(compress(buffer.getvalue())).decode()


def read_names_and_mask(root, frame_index=0):
    """Return the class names and one mask. The frame is pickled first, as it is for a data loader worker."""
    dataset = open_dataset(root)
    frame = pickle.loads(pickle.dumps(dataset.frames[frame_index]))
    return dataset.table.names, dataset.read_mask(frame)


def read_first_mask(root):
    _, mask = read_names_and_mask(root)
    return mask


def read_video_indices(root):
    """Return the video of each frame, numbered in order of first appearance."""
    videos = [frame.video for frame in open_dataset(root).frames]
    assert None not in videos
    unique_videos = list(dict.fromkeys(videos))
    return [unique_videos.index(video) for video in videos]


def write_coco_export(root, *annotations, file_name="v1_0.png", encoding="utf-8"):
    """Write images/v1_0.png and return its COCO file. The default category of an annotation is "tool"."""
    write_image(root / "images" / "v1_0.png")
    content = {
        "images": [{"id": 7, "file_name": file_name, **SIZE}],
        "categories": [{"id": 3, "name": "tool"}, {"id": 90, "name": "Vésicule"}],
        "annotations": [{"image_id": 7, "category_id": 3} | entry for entry in annotations],
    }
    return write_file(root / "annotations" / "instances_default.json", content, encoding)


def write_cvat_project(root, image_names_by_task, elements_by_task=None):
    """Both dictionaries are keyed by task id. `elements_by_task` contains the XML inside each <task>."""
    tasks = []
    images = []
    for task_id, names in image_names_by_task.items():
        elements = elements_by_task[task_id] if elements_by_task else f"<name>task {task_id}</name>"
        tasks.append(f"<task><id>{task_id}</id>{elements}</task>")
        for name in names:
            filename = name if "." in name else f"{name}.png"
            write_image(root / "images" / "default" / filename, seed=[task_id, len(images)])
            attributes = f'name="{name}" subset="default" task_id="{task_id}" width="64" height="48"'
            images.append(f'<image {attributes}><polygon label="tool" points="0,0;9,0;9,9"/></image>')
    meta = f"<meta><project><tasks>{''.join(tasks)}</tasks></project></meta>"
    return write_file(root / "annotations.xml", f"<annotations>{meta}{''.join(images)}</annotations>")


def write_labelme_file(path, shapes, image_path="missing.png", image_data=None, size=SIZE):
    content = {
        "shapes": shapes,
        "imagePath": image_path,
        "imageData": image_data,
        "imageHeight": size["height"],
        "imageWidth": size["width"],
    }
    return write_file(path, content)


def write_supervisely_export(root, objects, size=SIZE):
    """Write one frame and return the path of its image."""
    write_file(root / "ds0" / "ann" / "v1_0.png.json", {"size": size, "objects": objects})
    return write_image(root / "ds0" / "img" / "v1_0.png")


def write_polygons(format_name, root, polygons, size=SIZE, labels=("tool",)):
    """Write one frame whose `polygons` cycle through `labels`, and return the path of its image."""
    shapes = [(labels[index % len(labels)], points) for index, points in enumerate(polygons)]
    if format_name == "supervisely":
        objects = [{"classTitle": label, "points": {"exterior": points}} for label, points in shapes]
        return write_supervisely_export(root, objects, size)
    if format_name == "coco":
        content = {
            "images": [{"id": 1, "file_name": "v1_0.png", **size}],
            "categories": [{"id": label, "name": label} for label in labels],
            "annotations": [{"image_id": 1, "category_id": label, "segmentation": [ring]} for label, ring in shapes],
        }
        write_file(root / "result.json", content)
    elif format_name == "labelme":
        entries = [{"label": label, "points": points} for label, points in shapes]
        write_labelme_file(root / "v1_0.json", entries, "v1_0.png", size=size)
    else:
        elements = "".join(_format_cvat_polygon(label, points) for label, points in shapes)
        image = f'<image name="v1_0.png" height="{size["height"]}" width="{size["width"]}">{elements}</image>'
        write_file(root / "annotations.xml", f"<annotations>{image}</annotations>")
    return write_image(root / "v1_0.png")


def _format_cvat_polygon(label, points):
    coordinates = ";".join(f"{x},{y}" for x, y in points)
    return f'<polygon label="{label}" points="{coordinates}"/>'
