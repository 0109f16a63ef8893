"""An audit's verdict and exposure, for programs to read."""

import json

from spillover.report.audit import ANY
from spillover.report.audit_findings import headline, not_tested
from spillover.report.focus import Focus, where

_FIELDS = {
    "eps": "eps",
    "success_rate": "rate",
    "success_low": "low",
    "success_high": "high",
    "n_correct": "n",
}


def document(focus: Focus) -> str:
    verdict = focus.results.verdict
    rows = where(focus.results.exposure, attacker=ANY).dropna(subset="success_rate")
    content = {
        "headline": headline(focus),
        "verdict": verdict.gate,
        "complete": not verdict.gaps,
        "exposure": rows[list(_FIELDS)].rename(columns=_FIELDS).to_dict("records"),
        "not_tested": not_tested(focus),
    }
    # The headline shares the first line with the brace.
    return json.dumps(content, indent=1).replace("{\n ", "{", 1) + "\n"
