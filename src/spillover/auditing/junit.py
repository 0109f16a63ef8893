"""An audit's verdict as JUnit XML, which CI services show as tests."""

from typing import Any
from xml.etree import ElementTree

from spillover.auditing.exposure import ANY
from spillover.auditing.findings import headline
from spillover.auditing.record import AuditRecord
from spillover.report.run import ReportedRun, where
from spillover.support.wording import interval, percent, visible
from spillover.threats.budgets import budget


def document(run: ReportedRun) -> str:
    """A case for each budget. One that the gate could not decide is an error."""
    audit: AuditRecord = run.manifest.attached("audit")
    target = visible(audit.target)
    rows = {row.eps: row for row in where(run.results.exposure, attacker=ANY).itertuples()}
    suite = ElementTree.Element("testsuite", name=f"Spillover audit of {target}")
    for eps in sorted(run.manifest.study.get("eps") or rows):
        name = f"exposure at eps {budget(eps, run.manifest.norm)}"
        case = ElementTree.SubElement(suite, "testcase", classname=target, name=name)
        row = rows.get(eps)
        if outcome := _outcome(run, audit, row):
            ElementTree.SubElement(case, outcome[0], message=visible(outcome[1]))
        if row:
            ElementTree.SubElement(case, "system-out").text = _measured(row)
    suite.set("tests", str(len(suite)))
    for kind, count in [("failure", "failures"), ("error", "errors"), ("skipped", "skipped")]:
        suite.set(count, str(len(suite.findall(f"testcase/{kind}"))))
    (suites := ElementTree.Element("testsuites")).append(suite)
    ElementTree.indent(suites)
    return ElementTree.tostring(suites, "utf-8", xml_declaration=True).decode() + "\n"  # type: ignore[no-any-return]


def _outcome(run: ReportedRun, audit: AuditRecord, row: Any) -> tuple[str, str] | None:
    verdict, limit = run.results.verdict, audit.fail_above
    if row and limit is not None and row.success_rate > limit:
        return "failure", f"{_measured(row)} That is above the limit of {100 * limit:g}%."
    if row and row.eps in verdict.worse:
        return "failure", f"{_measured(row)} The model is measurably worse than its baseline."
    if not row or verdict.gaps or verdict.incomparable:
        doubt = next(iter(verdict.gaps), verdict.incomparable)
        return "error" if verdict.gate else "skipped", f"Inconclusive: {doubt or headline(run)}"
    if limit is not None and not row.success_high <= limit:
        return "error", f"Inconclusive: the limit of {100 * limit:g}% lies inside the interval."
    return None


def _measured(row: Any) -> str:
    ends = interval(row.success_low, row.success_high)
    return f"The exposure is {percent(row.success_rate)}% ({ends}%, n = {row.n_correct:,})."
