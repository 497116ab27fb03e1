"""Builds the parts of a Label Studio export. Every image is 48x64."""

from support.annotation_files import HEIGHT, WIDTH, create_box_points

# Alpha is 255 in rows 10 to 12 of columns 20 to 29. In row 10, it is 127 in column 19 and 128 in column 30.
SOFT_EDGE_RLE = list(bytes.fromhex("00003000391bff0a4b008dff13ffc701b4c0313ffed700c4fffc8e1c00"))

ORIGINAL_SIZE = {"original_height": HEIGHT, "original_width": WIDTH}


def create_result(result_type, label=None, **value):
    labels = {result_type: [label]} if label else {}
    return {"from_name": "tag", "to_name": "image", "type": result_type, "value": value | labels, **ORIGINAL_SIZE}


def create_polygon_result(label="tool"):
    """Return a polygon that covers columns 16 to 31 of rows 12 to 23."""
    return create_result("polygonlabels", label, points=create_box_points(25, 25, 50, 50))


def create_task(*results, task_id=1, url="v1_0.png", **annotation):
    annotation = {"id": task_id, "completed_by": 1, "was_cancelled": False, "result": list(results), **annotation}
    return {"id": task_id, "data": {"image": url}, "annotations": [annotation]}
