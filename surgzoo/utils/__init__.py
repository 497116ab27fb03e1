"""Helpers for files, text, threads and the terminal. `__all__` lists those that dataset plugins use."""

from surgzoo.utils.files import (
    MAX_TEXT_FILE_BYTES,
    check_file_size,
    parse_yaml,
    read_bytes,
    read_json,
    read_lines,
    read_yaml,
    write_files,
)
from surgzoo.utils.text import format_count, get_first_line, normalize_unicode

__all__ = [
    "MAX_TEXT_FILE_BYTES",
    "check_file_size",
    "format_count",
    "get_first_line",
    "normalize_unicode",
    "parse_yaml",
    "read_bytes",
    "read_json",
    "read_lines",
    "read_yaml",
    "write_files",
]
