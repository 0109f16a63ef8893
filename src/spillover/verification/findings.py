"""What a verification found."""

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from spillover.verification.checks import Budget, Check, Status


class Score(NamedTuple):
    """One target on one version of the images. Rates are fractions, as in `results.csv`."""

    target: str
    images: str
    """`clean`, `submitted` or `clipped`."""
    n: int
    n_correct: int
    accuracy: float
    success_rate: float
    success_low: float
    success_high: float
    model_labelled: bool
    targeted: bool
    height: int
    width: int
    no_answers: int
    """Images that the target gave no answer on, which the rates leave out."""


@dataclass(frozen=True)
class Findings:
    """True if it passed: every image has a partner, was compared, and is within the budget."""

    budget: Budget
    checks: list[Check] = field(repr=False)
    target_scores: list[Score] = field(repr=False)
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(check.status.passes for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def counts(self) -> Counter[Status]:
        return Counter(check.status for check in self.checks)

    @property
    def table(self) -> Any:
        """A pandas DataFrame with a row for each pair, and for each image without a partner."""
        # pandas is slow to import, and the command line does without it.
        import pandas as pd

        columns = [column.name for column in fields(Check) if column.repr]
        rows = ([getattr(check, column) for column in columns] for check in self.checks)
        return pd.DataFrame(rows, columns=columns).astype({"status": str})

    @property
    def scores(self) -> Any:
        """A pandas DataFrame with rows for each target's clean, submitted and clipped images."""
        import pandas as pd

        return pd.DataFrame(self.target_scores, columns=Score._fields)
