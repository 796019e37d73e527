"""The text of a cell, for sources in which each cell has its own type.

A column of such cells is read as text, so that no cell decides how another is read.
"""


def spell_float(number: float) -> str:
    """The number's exact text, in which the point cannot be taken to mark thousands."""
    text = repr(number)
    return f"{text}0" if text[-4:-3] == "." else text
