"""Numbers of bytes as people write them, such as 64KB."""

import re

_UNITS = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


def parse_size(text: str) -> int | None:
    """The bytes in a size that has a unit, or None if the text is no such size."""
    sized = re.fullmatch(r"(\d{0,20}\.?\d{1,20})\s*([a-z]+)", text.strip().lower())
    return round(float(sized[1]) * _UNITS[sized[2]]) if sized and sized[2] in _UNITS else None


def format_size(size: float) -> str:
    """An amount of memory, in MB or GB."""
    return f"{size / 1e9:,.2f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
