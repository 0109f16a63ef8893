"""A finished run, and everything that can be computed from it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any, Self
from weakref import finalize

import numpy as np
import pandas as pd

from spillover.analysis import classes, comparisons, rates, worst_case
from spillover.analysis.outcomes import SET_KEY, Condition, Outcomes
from spillover.analysis.settings import with_settings
from spillover.analysis.statistics import Difference
from spillover.study.store.folder import DISTANCES, RunFolder
from spillover.study.store.manifest import CLEAN, NO_DEFENCE, NO_SURROGATE, NOISE
from spillover.support.errors import InputError, unknown
from spillover.support.registry import ATTRIBUTES, SUMMARIES
from spillover.support.wording import counted
from spillover.threats.budgets import budget, parse_eps

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from spillover.data.imageset import ImageSet


class Results:
    """A run folder's statistics, as DataFrames that are computed on first use.

    Rates are fractions, and `*_low` and `*_high` bound their 95% intervals.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.manifest = folder.read_manifest()
        self.outcomes = Outcomes(folder, self.manifest)

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """The results in a run folder."""
        return cls(RunFolder(Path(path).expanduser()))

    def union(self, *others: "Results | str | Path", out: str | Path | None = None) -> "Results":
        """This run and others on the same images, as one. `a | b` is short for it.

        With `out`, it is kept in that new folder, for `spillover report`. It holds no images.
        """
        from spillover.analysis.union import write_union

        runs = [run if isinstance(run, Results) else Results.open(run) for run in (self, *others)]
        folder = RunFolder(Path(out).expanduser() if out else Path(mkdtemp()) / "union")
        if not out:
            finalize(folder, rmtree, folder.path.parent, ignore_errors=True)
        write_union([run.folder for run in runs], folder)
        return Results(folder)

    def __or__(self, other: "Results") -> "Results":
        return self.union(other)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row for each image in each cell, as stored."""
        return self.folder.read_predictions()

    @cached_property
    def replies(self) -> pd.DataFrame:
        """The question and the raw reply behind each prediction of a language model."""
        return self.folder.read_replies()

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each cell, as in results.csv, and a column for each setting that varies."""
        table = rates.cell_table(self.outcomes, self.distances)
        table = table.assign(protocol=self.manifest.protocol)
        if galleries := {m.name: m.gallery_size for m in self.manifest.models if m.gallery}:
            table["gallery_size"] = table.target.astype(str).map(galleries).astype("Int64")
        return with_settings(table, self.manifest)

    @cached_property
    def seeds(self) -> pd.DataFrame:
        """The cells pooled over seeds, with the mean and spread of the seeds' success rates."""
        return rates.over_seeds(self.outcomes, self.table)

    @cached_property
    def transfer_means(self) -> pd.DataFrame:
        """Mean success over black-box targets, for each attack and, on those targets, controls."""
        return with_settings(rates.transfer_means(self.outcomes), self.manifest)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """Each attack's transfer mean less that of its controls and of each later attack."""
        return comparisons.on_transfer_means(self.outcomes)

    @cached_property
    def target_comparisons(self) -> pd.DataFrame:
        """Each attack's success less that of its controls, on each black-box target."""
        return comparisons.on_each_target(self.outcomes)

    @cached_property
    def worst_case(self) -> pd.DataFrame:
        """Each target's results if an image is lost to any attack that fools it."""
        return worst_case.worst_case(self.outcomes)

    @cached_property
    def defences(self) -> pd.DataFrame:
        """Each target's defences, ranked by worst-case accuracy over all images."""
        return worst_case.defences_by_target(self.outcomes)

    @cached_property
    def defence_means(self) -> pd.DataFrame:
        """The defences, ranked by the mean of that accuracy over black-box targets."""
        return worst_case.defences_over_targets(self.outcomes)

    @property
    def image_distances(self) -> pd.DataFrame:
        """The size of each image's perturbation in each set."""
        images = self.folder.read_distances()
        if self.manifest.measures:
            key, long = [*SET_KEY, "id"], self.folder.read_table(self.folder.measures_file)
            wide = long.pivot(index=key, columns="measure", values="value")
            images = images.join(wide.reindex(columns=list(self.manifest.measures)), on=key)
        if self.outcomes.selected:
            images = images[images["id"].isin(self.outcomes.ids[self.outcomes.scored.any(axis=0)])]
        return images

    @cached_property
    def distances(self) -> pd.DataFrame:
        """The mean size of each set's perturbations. PSNR leaves out unchanged images."""
        images = self.image_distances
        images = images.assign(psnr=images.psnr.replace(np.inf, np.nan), same=images.linf == 0)
        sets = images.groupby(SET_KEY, observed=True, sort=False).agg(
            n=("id", "size"),
            **{name: (name, "mean") for name in (*DISTANCES, *self.manifest.measures)},
            linf_max=("linf", "max"),
            l2_max=("l2", "max"),
            unchanged=("same", "sum"),
            dead_gradients=("dead_gradient", "sum"),
        )
        listed = self.outcomes.cells[SET_KEY].drop_duplicates()
        return listed.join(sets, on=SET_KEY, how="inner").reset_index(drop=True)

    def compare(
        self,
        attack_a: str,
        attack_b: str,
        *,
        surrogate: str | None = None,
        targets: Iterable[str] | None = None,
        defence: str = NO_DEFENCE,
        eps: float | None = None,
    ) -> Difference:
        """a's success less b's on the same images, as a mean over `targets` and seeds.

        `targets` defaults to the black-box ones. Either attack may be a control, such as `noise`.
        The p-value is not corrected for other comparisons.
        """
        surrogate = surrogate or _pick(
            "surrogate", None, [a.surrogate for a in self.outcomes.attacks]
        )
        a = self._condition(attack_a, surrogate, eps, defence)
        b = self._condition(attack_b, surrogate, eps, defence)
        shared = [target for target in self.outcomes.rows[a] if target in self.outcomes.rows[b]]
        if targets is None:
            targets = [t for t in shared if (surrogate, t) not in self.outcomes.white_box]
        names = [targets] if isinstance(targets, str) else dict.fromkeys(targets)
        return comparisons.compare(self.outcomes, a, b, [_pick("target", t, shared) for t in names])

    def per_class(
        self,
        attack: str,
        target: str,
        *,
        surrogate: str | None = None,
        defence: str = NO_DEFENCE,
        eps: float | None = None,
    ) -> pd.DataFrame:
        """Each class's precision, recall and F1, when clean and under `attack`."""
        condition = self._condition(attack, surrogate, eps, defence)
        target = _pick("target", target, list(self.outcomes.rows[condition]))
        return classes.per_class(self.outcomes, self.manifest.classes, condition, target)

    def confusion(
        self,
        attack: str,
        target: str,
        *,
        surrogate: str | None = None,
        defence: str = NO_DEFENCE,
        eps: float | None = None,
    ) -> pd.DataFrame:
        """The confusion matrix under `attack`, which may be `clean`, summed over seeds."""
        condition = self._condition(attack, surrogate, eps, defence)
        target = _pick("target", target, list(self.outcomes.rows[condition]))
        return classes.confusion(self.outcomes, self.manifest.classes, condition, target)

    def images(
        self,
        attack: str,
        *,
        surrogate: str | None = None,
        eps: float | str | None = None,
        seed: int | None = None,
    ) -> "ImageSet":
        """A set's images, with their ids and true labels. `read()` gives N×H×W×3 bytes."""
        from spillover.analysis.images import stored_images

        if attack == CLEAN:
            raise InputError("A run keeps no copy of its clean images. Read them from its data.")
        wanted = self._condition(attack, surrogate, eps, NO_DEFENCE)
        sets = [s for s in self.manifest.sets if (s.surrogate, s.attack, s.eps) == wanted[:3]]
        seeds = {str(record.seed): record for record in sets}
        record = seeds[_pick("seed", None if seed is None else str(seed), list(seeds))]
        made = self.folder.read_distances()
        for name in SET_KEY:
            made = made[made[name] == getattr(record, name)]
        return stored_images(self.folder, self.manifest, record, list(made["id"]))

    def latex(
        self,
        *,
        rows: Sequence[str] | None = None,
        columns: Sequence[str] | None = None,
        surrogates: Sequence[str] | None = None,
        rename: Mapping[str, str] | None = None,
        eps: float | str | None = None,
        defence: str = NO_DEFENCE,
        label: str | None = None,
        caption: str | None = None,
        intervals: bool = False,
    ) -> str:
        """The success rates as one LaTeX table, which needs booktabs.

        Args:
            rows: Attacks and controls, in order. By default, all.
            columns: Targets, `"mean"` and `"passes"`, in order. By default, all. The mean is over
                the black-box targets that are shown, or over all if none is.
            surrogates: Whose rows to show. By default, all.
            rename: What to show in place of any of those names. It is text, not LaTeX.
            eps: One of the run's budgets, if it has several.
            defence: One of its defences.
            label: By default, `tab:` and the names of the run's folder and of the table.
            caption: The first sentence. What the figures mean always follows it.
            intervals: Whether to show the 95% interval under each rate.
        """
        if eps is not None:
            eps = parse_eps(eps, self.manifest.norm)
        paper = self._paper
        table = paper.table(rows, columns, surrogates, eps, defence, intervals)
        text: str = paper.latex(table, rename or {}, label, caption)
        return text

    def figure(self, name: str = "transfer") -> "Figure":
        """One of the report's figures by its file name, as a Matplotlib figure to edit and save."""
        found: Figure = self._paper.figure(name)
        return found

    def __repr__(self) -> str:
        cells = self.outcomes.cells
        sizes = [
            counted(int(self.outcomes.scored.any(axis=0).sum()), "image"),
            counted(len({attack.attack for attack in self.outcomes.attacks}), "attack"),
            counted(cells.target.nunique(), "model"),
            counted(len(cells), "cell"),
        ]
        return f"<Results of {str(self.folder.path)!r}: {', '.join(sizes)}; see .table>"

    def _repr_html_(self) -> str:
        return str(self._notebook_view)

    def __getattr__(self, name: str) -> Any:
        """What audits, papers and reports add, such as `exposure`, `published` and `sweep`."""
        if not (compute := SUMMARIES.get(name) or ATTRIBUTES.get(name)):
            raise AttributeError(f"'Results' object has no attribute {name!r}")
        return vars(self).setdefault(name, compute(self))

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *SUMMARIES, *ATTRIBUTES]

    def _condition(
        self, attack: str, surrogate: str | None, eps: float | str | None, defence: str
    ) -> Condition:
        """The condition so named. What the run has only one of may be left out."""
        eps = parse_eps(eps, self.manifest.norm) if isinstance(eps, str) else eps
        if attack in (CLEAN, NOISE):
            surrogate, eps = NO_SURROGATE, 0.0 if attack == CLEAN else eps
        found = list(self.outcomes.rows)
        for field, wanted in [("attack", attack), ("surrogate", surrogate), ("defence", defence)]:
            chosen = _pick(field, wanted, [getattr(condition, field) for condition in found])
            found = [condition for condition in found if getattr(condition, field) == chosen]
        near = [c for c in found if eps is None or math.isclose(c.eps, eps, rel_tol=3e-3)]
        if len(near) != 1:
            budgets = ", ".join(budget(condition.eps, self.manifest.norm) for condition in found)
            raise InputError(f"Give eps as one of the budgets that {attack!r} used: {budgets}.")
        return near[0]


def _pick(kind: str, wanted: str | None, choices: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(choices))
    if wanted is None:
        if len(distinct) > 1:
            raise InputError(f"Give {kind} as one of: {', '.join(distinct)}.")
        return distinct[0]
    if wanted not in distinct:
        raise unknown(kind, wanted, distinct)
    return wanted
