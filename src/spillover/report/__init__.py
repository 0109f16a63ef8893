"""Statistics, tables, figures and the HTML page, all computed from a run's stored predictions."""
