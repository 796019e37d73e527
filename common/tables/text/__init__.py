"""CSV and TSV: from bytes to lines, to a layout, to cells."""
