"""`spillover verify`: arguments and printing."""

from typing import Annotated

import typer

from spillover.cli import options as opt

VIOLATION = 1


def verify(
    clean: Annotated[str, typer.Option(metavar="PATH", help="The original images.")],
    adversarial: Annotated[str, typer.Option(metavar="PATH", help="The changed images.")],
    eps: Annotated[
        str | None, typer.Option(metavar="E", help="The budget, such as 16/255.")
    ] = None,
    patch: Annotated[
        str | None, typer.Option(metavar="SHARE", help="In its place: the area of a square.")
    ] = None,
    norm: opt.Norm = None,
    targets: opt.Targets = None,
    targeted: Annotated[
        bool, typer.Option("--targeted", help="Count only the labelled target class as a success.")
    ] = False,
    size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Score at N×N, after the check.")
    ] = None,
    label_base: opt.LabelBase = None,
    allow_chance: opt.AllowChance = None,
    trust_pickle: opt.TrustPickle = None,
    device: opt.Device = None,
    all_files: Annotated[
        bool, typer.Option("--all", help="List every file with a finding, not ten of each kind.")
    ] = False,
) -> None:
    """Check another tool's adversarial images against a budget, and score them on any targets.

    The exit status is 1 if an image is over the budget or cannot be verified.
    """
    from spillover.verification.summary import summary
    from spillover.verification.verify import verify as check

    result = check(
        clean,
        adversarial,
        eps,
        norm=norm and norm.lower(),
        patch=patch,
        targets=targets or (),
        targeted=targeted,
        size=size,
        label_base=label_base,
        allow_chance=bool(allow_chance),
        trust_pickle=bool(trust_pickle),
        device=device,
    )
    print(summary(result, all_files=all_files))
    raise typer.Exit(0 if result.passed else VIOLATION)
