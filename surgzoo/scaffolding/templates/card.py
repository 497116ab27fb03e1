"""A card. It describes the decoder of the same name, if there is one, and registers trained weights for any model."""

from pathlib import Path

CARD = Path(__file__).with_name("card.md")
