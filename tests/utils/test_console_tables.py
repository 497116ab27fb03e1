from surgzoo.utils.console import format_table


def test_format_table_aligns_columns_and_keeps_markup_as_text():
    rows = [["class", "IoU"], ["[bold]:smile:", "9.5"], ["\N{CJK UNIFIED IDEOGRAPH-809D}", "100.0"]]
    assert format_table(rows) == [
        "class            IoU",
        "[bold]:smile:    9.5",
        "\N{CJK UNIFIED IDEOGRAPH-809D}             100.0",  # two terminal cells wide
    ]


def test_format_table_never_wraps():
    assert format_table([["name " * 100, "1"]]) == ["name " * 100 + "  1"]
