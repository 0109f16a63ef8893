"""Success against one setting, for attacks that differ in that number alone."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from spillover.analysis.settings import varied
from spillover.report.figures import chart, rate_of, spaced
from spillover.report.plotting.canvas import PALETTE, Chart
from spillover.report.plotting.series import MEAN_SUCCESS, Series, curves
from spillover.report.run import ReportedRun, where
from spillover.support.registry import REFERENCES
from spillover.support.specs import split_settings
from spillover.support.storage import key_of

_WIDE_RANGE = 10


class _Family(NamedTuple):
    """Attacks that differ in one setting."""

    shared: Mapping[str, Any]
    rows: dict[float, Any]
    """Their rows of `transfer_means`, by its value."""

    @property
    def first(self) -> Any:
        return next(iter(self.rows.values()))

    @property
    def names(self) -> list[str]:
        """As typed, without settings."""
        return list(dict.fromkeys(split_settings(row.attack)[0] for row in self.rows.values()))


def success_by_setting(run: ReportedRun) -> Iterator[Chart]:
    """A chart for each number, such as `m` or `steps`, that alone sets some attacks apart."""
    numbers = count(1)
    for setting, families in _families(run).items():
        labelled = list(zip(families, _labels(families), strict=True))
        for start in range(0, len(families), len(PALETTE)):
            some = labelled[start : start + len(PALETTE)]
            values = [x for family, _ in some for x in family.rows]
            log = _suits_a_log_axis(values)
            draw = partial(
                curves,
                panels={"": list(_series(run, some))},
                ticks={x: f"{x:.3g}" for x in spaced(values, log)},
                axis_labels=(f"{setting} (log scale)" if log else setting, MEAN_SUCCESS),
                scale="log" if log else "linear",
            )
            caption = f"Success against {setting} {run.at(run.eps)}. Bars are 95% intervals."
            yield chart(run, f"setting-{next(numbers)}", caption, draw)


def _series(run: ReportedRun, labelled: Sequence[tuple[_Family, str]]) -> Iterator[Series]:
    for (family, label), colour in zip(labelled, PALETTE, strict=False):
        yield Series(label, colour, {x: rate_of(row) for x, row in family.rows.items()})
        for source, points_of in REFERENCES.items():
            if points := points_of(run, family.rows):
                yield Series(f"{label}, {source}", colour, points, dashed=True)


def _labels(families: Sequence[_Family]) -> list[str]:
    """Only what tells the curves apart: their surrogates, their attacks, or other settings."""
    names = [min(family.names, key=len) for family in families]
    surrogates = {family.first.surrogate for family in families}
    labels = []
    for family, name in zip(families, names, strict=True):
        namesakes = [f.shared for f, other in zip(families, names, strict=True) if other == name]
        settings = [
            f"{short}={value:.3g}" if type(value) is float else f"{short}={value}"
            for key, short in varied(namesakes).items()
            if (value := family.shared.get(key)) is not None
        ]
        words = [family.first.surrogate] if len(surrogates) > 1 else []
        words += [name] if len(set(names)) > 1 else []
        labels.append(", ".join([*words, *settings]) or name)
    return labels


def _suits_a_log_axis(values: Sequence[float]) -> bool:
    """Whether they span a wide range, and lie more evenly on one."""
    distinct = np.unique(values)
    if len(distinct) < 3 or not 0 < _WIDE_RANGE * distinct[0] <= distinct[-1]:
        return False
    plain, logged = (np.diff(x).max() / np.ptp(x) for x in (distinct, np.log(distinct)))
    return bool(logged < plain)


def _families(run: ReportedRun) -> dict[str, list[_Family]]:
    recorded = {(s.surrogate, s.attack): s.settings for s in run.manifest.sets}
    alike: dict[tuple[str, str, str], _Family] = {}
    for row in where(run.means, kind="attack", eps=run.eps).itertuples():
        settings = recorded[row.surrogate, row.attack]
        for key, value in settings.items():
            if type(value) in (int, float):
                rest = settings | {key: None}
                place = key.rpartition(".")[2], row.surrogate, key_of(key, rest)
                alike.setdefault(place, _Family(rest, {})).rows[value] = row
    families: dict[str, list[_Family]] = {}
    for (setting, *_), family in alike.items():
        # Two attacks of different names, such as fgsm and bim, are no ablation.
        if len(family.rows) >= (2 if len(family.names) == 1 else 3):
            families.setdefault(setting, []).append(family)
    return families
