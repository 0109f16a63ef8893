"""Save a run's tables, page and figures into its folder."""

from spillover.report.results import Results
from spillover.storage import write_atomically


def save_run_outputs(results: Results) -> None:
    write_atomically(results.folder.path / "results.csv", results.table.to_csv(index=False))
    write_atomically(results.folder.path / "report.html", results.table.to_html())
