"""Inference with trained models: `predict`, `stream`, `explain`, `export` and `bench`.

`__all__` lists what writer plugins use.
"""

from surgzoo.inference.writer_protocol import AnnotationWriter, PredictedFrame

__all__ = ["AnnotationWriter", "PredictedFrame"]
