"""What the report says, and in which order. Every format is made from this."""

from spillover.report import findings
from spillover.report.document import Finding, Section, Table
from spillover.report.run import ReportedRun
from spillover.support.registry import LEADING_TABLES, SECTIONS


def opening(run: ReportedRun) -> Finding:
    return run.opening or findings.finding(run)


def sections(run: ReportedRun) -> list[Section]:
    """The sections that have something to show."""
    made = (SECTIONS[name](run) for name in SECTIONS if name not in run.leaves_out)
    return [s for s in made if s and (s.facts or s.charts or s.tables or s.examples)]


def leading_tables(run: ReportedRun) -> list[Table]:
    """What a terminal or a notebook shows with the opening."""
    names = [name for name in LEADING_TABLES if name not in run.leaves_out]
    return [table for name in names for table in LEADING_TABLES[name](run)]
