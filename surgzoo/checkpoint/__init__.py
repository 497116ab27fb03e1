"""The checkpoint format: a model directory with a config, weights, provenance hashes and a model card."""
