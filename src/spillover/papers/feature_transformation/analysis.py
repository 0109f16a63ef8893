"""The sweep's stored table, with its rates."""

import pandas as pd

from spillover.analysis.results import Results
from spillover.analysis.statistics import wilson

FILE = "sweep.parquet"


def accuracies(results: Results) -> pd.DataFrame:
    """Each swept surrogate's accuracy, over all images, under each feature transformation."""
    if not results.manifest.attached("sweeps"):
        return pd.DataFrame(columns=["surrogate", "site", "strategy", "signed", "r", "n"])
    sweep = results.folder.read_table(results.folder.path / FILE)
    low, high = wilson(accuracy := sweep.n_correct / sweep.n, sweep.n)
    return sweep.assign(accuracy=accuracy, accuracy_low=low, accuracy_high=high)
