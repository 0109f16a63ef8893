"""The report's sections, each with its text, tables and charts."""
