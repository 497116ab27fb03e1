"""Devices, process groups, subprocesses and CUDA graphs."""
