"""What `spillover list` prints."""

from collections.abc import Iterable

from spillover.attacks.names import ATTACKS
from spillover.defences.names import DEFENCES
from spillover.study.settings.presets import preset_summaries


def print_listing(kinds: Iterable[str]) -> None:
    listings = {
        "attacks": ATTACKS.summaries,
        "defences": DEFENCES.summaries,
        "presets": preset_summaries(),
    }
    sections = []
    for kind in kinds:
        width = max(map(len, listings[kind]), default=0)
        lines = [f"  {name:{width}}  {summary}" for name, summary in listings[kind].items()]
        sections.append("\n".join([kind.capitalize(), *lines]))
    print("\n\n".join(sections))
