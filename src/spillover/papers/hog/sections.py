"""The sections on HOG pipelines."""

from spillover.papers.hog.charts import charts
from spillover.papers.hog.grid import Grid
from spillover.papers.hog.tables import searches, tables
from spillover.report.document import Section
from spillover.report.run import ReportedRun


def pipelines(run: ReportedRun) -> Section | None:
    if run.strongest is None or not (grid := Grid(run)).variants:
        return None
    return Section("Hand-crafted pipelines", charts=[*charts(grid)], tables=[*tables(grid)])


def grid_search(run: ReportedRun) -> Section:
    return Section("Grid search", tables=[*searches(run)])
