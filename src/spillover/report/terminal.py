"""A run's results in the terminal."""

from rich.console import Console

from spillover.report.results import Results


def print_results(results: Results, console: Console) -> None:
    columns = ["attack", "target", "n_correct", "clean_accuracy", "success_rate"]
    console.print(results.table[columns].to_string(index=False), markup=False)
