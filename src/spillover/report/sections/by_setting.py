"""Success against one setting, for attacks that differ in that number alone."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from spillover.report.figures import chart, rate_of, spaced
from spillover.report.plotting.canvas import PALETTE, Chart
from spillover.report.plotting.series import MEAN_SUCCESS, Series, curves
from spillover.report.run import ReportedRun, where
from spillover.support.registry import REFERENCES
from spillover.support.specs import split_settings
from spillover.support.storage import key_of

_FEWEST_VALUES = 3

# The rows of `transfer_means` for attacks that differ in one setting, by its value.
_Family = dict[float, Any]


def success_by_setting(run: ReportedRun) -> Iterator[Chart]:
    """A chart for each number, such as `m` or `steps`, that alone sets some attacks apart."""
    for position, (setting, families) in enumerate(_families(run).items(), 1):
        series = []
        for family, colour in zip(families, PALETTE, strict=False):
            first = family[min(family)]
            shortest = min((row.attack for row in family.values()), key=len)
            label = split_settings(shortest)[0] if len(families) == 1 else shortest
            if run.means.surrogate.nunique() > 1:
                label = f"{first.surrogate} / {label}"
            series.append(Series(label, colour, {x: rate_of(row) for x, row in family.items()}))
            for source, points_of in REFERENCES.items():
                if points := points_of(run, family):
                    series.append(Series(f"{label}, {source}", colour, points, dashed=True))
        draw = partial(
            curves,
            panels={"": series},
            ticks={x: f"{x:.3g}" for x in spaced([x for family in families for x in family])},
            axis_labels=(setting, MEAN_SUCCESS),
        )
        caption = f"Success against {setting} {run.at(run.eps)}. Bars are 95% intervals."
        yield chart(run, f"setting-{position}", caption, draw)


def _families(run: ReportedRun) -> dict[str, list[_Family]]:
    recorded = {(s.surrogate, s.attack): s.settings for s in run.manifest.sets}
    alike: dict[tuple[str, str, str], _Family] = {}
    for row in where(run.means, kind="attack", eps=run.eps).itertuples():
        settings = recorded[row.surrogate, row.attack]
        for key, value in settings.items():
            if type(value) in (int, float):
                rest = key_of(key, settings | {key: None})
                alike.setdefault((key.rpartition(".")[2], row.surrogate, rest), {})[value] = row
    families: dict[str, list[_Family]] = {}
    for (setting, *_), family in alike.items():
        if len(family) >= _FEWEST_VALUES:
            families.setdefault(setting, []).append(family)
    return families
