"""The run folder. Reading it needs no torch."""
