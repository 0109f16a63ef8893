"""A study: its settings, its plan of work, the executors and the run folder."""
