"""Data augmentation: the parameters and two backends."""
