"""Readers of the directory layouts in which other tools store mask images."""
