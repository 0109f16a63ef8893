"""`verify`: a submission from start to verdict."""

from typing import Any

from spillover.support.errors import InputError
from spillover.support.naming import as_list, by_name
from spillover.support.progress import Progress, obeys_quiet
from spillover.support.user_code.neighbours import forget_neighbours
from spillover.threats.budgets import budget as spell
from spillover.threats.budgets import eps_and_norm, is_rounded_down
from spillover.verification.checks import Budget
from spillover.verification.findings import Findings, Score
from spillover.verification.submission import check_all, open_adversarial, open_clean
from spillover.verification.summary import summary


class Verification(Findings):
    def __str__(self) -> str:
        return summary(self)


@obeys_quiet
def verify(
    clean: Any,
    adversarial: Any,
    eps: float | str | None = None,
    *,
    norm: str | None = None,
    patch: float | str | None = None,
    targets: Any = (),
    targeted: bool = False,
    size: int | None = None,
    label_base: int | None = None,
    allow_chance: bool = False,
    trust_pickle: bool = False,
    device: str | None = None,
    quiet: bool = False,
) -> Verification:
    """Check that each adversarial image is within `eps` of its clean one, and score `targets`.

    `clean` is any data, and `adversarial` a folder of images or an array. `targets` is a model, a
    list of them or a dictionary by name. Torch is imported only if there is one. With `patch`, the
    changes must fit in a square of that share of the area. The rest are the command's options.

        >>> result = verify("photos", "attacked", "16/255")
        >>> result.passed, result.table
    """
    eps, norm = eps_and_norm(eps, norm, patch)
    if eps is None:
        raise InputError("Give the budget, as in --eps 16/255 or --patch 0.05.")
    budget, progress = Budget.of(eps, norm), Progress(quiet=quiet)
    models = by_name(as_list(targets))
    for_scores = {
        "targeted": targeted,
        "size": size,
        "allow-chance": allow_chance,
        "trust-pickle": trust_pickle,
        "device": device,
    }
    if not models and (unused := [name for name, value in for_scores.items() if value]):
        raise InputError(f"--{unused[0]} applies only to scores. Add a --target, or leave it out.")
    originals, notes = open_clean(clean, label_base, needs_labels=bool(models))
    submission = open_adversarial(adversarial)
    if targeted and originals.target_labels is None:
        raise InputError(
            f"--targeted needs each image's target class, and {originals.source} gives none. Add "
            "the column targeted_label to its label table."
        )
    if is_rounded_down(eps, norm):
        notes.append(f"In 8-bit images, ε = {eps} allows {spell(budget.eps, norm)}.")

    if not models:
        checks, _ = check_all(originals, submission, budget, progress)
        return Verification(budget, checks, [], notes)

    from spillover.verification.scoring import Scorer, parse_target

    forget_neighbours()
    sources = {
        name: parse_target(name, model, trust_pickle=trust_pickle).begin(None, progress)
        for name, model in models.items()
    }
    checks, pairs = check_all(originals, submission, budget, progress)
    if len(pairs) < len(checks):
        notes.append(f"Only the {len(pairs):,} pairs that could be compared were scored.")
    sizes = {(check.height, check.width) for check in checks if check.compared}
    scorer = Scorer(budget, size, targeted, allow_chance, device, progress)
    scores: list[Score] = []
    for name, source in sources.items():
        own_scores, own_notes = scorer.score(name, source, pairs, sizes)
        scores += own_scores
        notes += own_notes
    return Verification(budget, checks, scores, notes)
