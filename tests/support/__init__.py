"""Fakes, data builders and reference implementations that tests share."""
