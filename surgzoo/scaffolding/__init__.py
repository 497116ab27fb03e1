"""Generates plugin packages from templates."""

from surgzoo.scaffolding.generator import new_plugin

__all__ = ["new_plugin"]
