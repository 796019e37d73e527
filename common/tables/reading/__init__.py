"""From raw columns to batches, by rules that do not depend on where the rows are kept."""
