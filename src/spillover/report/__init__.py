"""From numbers to words, tables and figures, in each format. It imports no torch."""
