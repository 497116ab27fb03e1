"""Training, fine-tuning and resuming."""

from surgzoo.training.dataset_loading import load_dataset
from surgzoo.training.options import TrainingOptions
from surgzoo.training.run import HistoryRow, Run
from surgzoo.training.torch_dataset import SegmentationDataset
from surgzoo.training.train import train

__all__ = ["HistoryRow", "Run", "SegmentationDataset", "TrainingOptions", "load_dataset", "train"]
