"""Names and labels from the data, made safe for a terminal and a spreadsheet."""

import re


def printable(value: object) -> str:
    """Text that cannot move a terminal's cursor or start a new line."""
    if (text := str(value)).isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def as_text(text: str) -> str:
    """Text that a spreadsheet will not run as a formula, nor a terminal as a command."""
    formula = re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"-[\d.]+", text)
    return f"'{printable(text)}" if formula else printable(text)
