"""Trained models for surgzoo, which finds them through the card plugin `CARD`."""

from pathlib import Path

CARD = Path(__file__).with_name("card.md")
