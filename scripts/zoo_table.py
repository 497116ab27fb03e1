"""Regenerates the README's table of architectures from the cards: `python scripts/zoo_table.py`."""

import re
from collections import defaultdict
from pathlib import Path

import surgzoo
from surgzoo import registry
from surgzoo.checkpoint.architecture_card import read_card

README = Path(__file__).parents[1] / "README.md"
TABLE_PATTERN = re.compile(r"^\| Decoder \|.*?\n(?=\n|\Z)", re.MULTILINE | re.DOTALL)
PARAMETER_COUNT_ROW = re.compile(r"^\| `(\w+)` \| ([\d,]+) \|", re.MULTILINE)


def format_table() -> str:
    """Return the Markdown table, with one row per architecture card."""
    decoders_by_card = defaultdict(list)
    for decoder in surgzoo.list_plugins("decoder", "surgzoo"):
        decoders_by_card[registry.load("card", decoder)].append(decoder)
    header = ["| Decoder | Card | What it is | Paper's encoder | Parameters |", "|---|---|---|---|---|"]
    rows = [format_row(card_path, decoders) for card_path, decoders in decoders_by_card.items()]
    return "\n".join([*header, *rows]) + "\n"


def format_row(card_path: Path, decoders: list[str]) -> str:
    """Return the row of one card. The encoder and the parameter count are those of its first decoder."""
    card = read_card(decoders[0])
    assert card
    encoder = registry.load("decoder", decoders[0]).paper_encoder
    parameter_count = read_parameter_counts(card_path)[f"{decoders[0]}_{encoder}"]
    cells = (
        " ".join(f"`{decoder}`" for decoder in decoders),
        f"[{card.title}](cards/{card_path.name})",
        card.summary + (" A re-interpretation." if card.reinterpretation else ""),
        f"`{encoder}`",
        f"{parameter_count / 1e6:.1f} M",
    )
    return f"| {' | '.join(cells)} |"


def read_parameter_counts(card_path: Path) -> dict[str, int]:
    """Return the parameter count of each model in a card's table."""
    rows = PARAMETER_COUNT_ROW.findall(card_path.read_text(encoding="utf-8"))
    return {model_name: int(count.replace(",", "")) for model_name, count in rows}


def main() -> None:
    text = README.read_text(encoding="utf-8")
    README.write_text(TABLE_PATTERN.sub(lambda _: format_table(), text), encoding="utf-8")


if __name__ == "__main__":
    main()
