"""A paper's figures beside a run's."""
