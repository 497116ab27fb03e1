"""Dataset readers for the export formats of annotation tools: COCO, CVAT, LabelMe and Supervisely."""
