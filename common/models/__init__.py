"""A fit's options, its result and the file that holds it."""
