"""Combines several resolved datasets into one."""
