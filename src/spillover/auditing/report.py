"""What sets an audit's report apart from a study's."""

import json

from spillover.analysis.results import Results
from spillover.auditing import junit
from spillover.auditing.exposure import ANY
from spillover.auditing.findings import finding, headline, not_tested
from spillover.auditing.record import audit_of
from spillover.report.document import Finding
from spillover.report.run import ReportedRun, where

_FIELDS = {
    "eps": "eps",
    "success_rate": "rate",
    "success_low": "low",
    "success_high": "high",
    "n_correct": "n",
}


class ReportedAudit(ReportedRun):
    kind = "audit"
    leaves_out = frozenset({"transfer", "defences", "pipelines"})
    is_verdict = True

    @staticmethod
    def suits(results: Results) -> bool:
        return audit_of(results.manifest) is not None

    @property
    def opening(self) -> Finding:
        return finding(self, self.manifest.attached("audit"))

    @property
    def doubt(self) -> str | None:
        return headline(self) if self.results.verdict.doubt else None

    def own_files(self) -> dict[str, str]:
        return {"audit.json": _for_programs(self), "junit.xml": junit.document(self)}

    def labelled(self, caption: str, *, selected: bool = True) -> str:
        if self.results.verdict.gaps:
            caption += " Not every attack that the target allows ran soundly."
        return super().labelled(caption, selected=selected)


def _for_programs(run: ReportedRun) -> str:
    verdict = run.results.verdict
    rows = where(run.results.exposure, attacker=ANY).dropna(subset="success_rate")
    content = {
        "headline": headline(run),
        "verdict": verdict.gate,
        "complete": not verdict.gaps,
        "exposure": rows[list(_FIELDS)].rename(columns=_FIELDS).to_dict("records"),
        "not_tested": not_tested(run),
    }
    if len(changes := run.results.baseline.dropna(subset="difference")):
        content["baseline"] = changes.to_dict("records")
    # The headline shares the first line with the brace.
    return json.dumps(content, indent=1).replace("{\n ", "{", 1) + "\n"
