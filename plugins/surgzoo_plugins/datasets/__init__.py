"""Dataset readers for public surgical segmentation datasets, one module per dataset."""
