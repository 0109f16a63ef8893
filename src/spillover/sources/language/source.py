"""What the sources of all language models share."""

import re
from dataclasses import dataclass, fields, replace
from typing import Any

from torch import Tensor

from spillover.data.classes import Classes
from spillover.sources.interface import Material, Source
from spillover.sources.language.model import classes_to_offer
from spillover.sources.language.questions import QuestionSettings
from spillover.support.errors import InputError

# A model's name and a URL may both hold colons, so only a setting's name ends them.
_BEFORE_A_SETTING = re.compile(r"[:,](?=\s*\w+\s*=)")


def split_spec(spec: str, prefix: str) -> tuple[str, dict[str, str]] | None:
    """The model's name and its settings, or None if the spec is of another kind."""
    if not spec.strip().lower().startswith(prefix):
        return None
    name, *pairs = _BEFORE_A_SETTING.split(spec.strip()[len(prefix) :])
    given = {k.strip().lower(): v.strip() for k, _, v in (pair.partition("=") for pair in pairs)}
    # The spec may hold a token by mistake, so messages do not show it.
    if not name.strip() or "=" in name or "://" in name:
        raise InputError(f"Write the model's name after {prefix}, and its settings after a colon.")
    if len(given) < len(pairs) or not all(given.values()):
        raise InputError(f"Give each setting of {prefix}{name} once, as key=value.")
    return name.strip(), given


@dataclass(frozen=True)
class LanguageSource(Source):
    name: str
    """As messages show it."""
    asking: QuestionSettings

    is_single_label = True

    def for_data(self, classes: Classes, sample: Tensor, material: Material) -> Source:
        choices = min(self.asking.choices, classes_to_offer(classes, self.asking, self.name).count)
        return replace(self, asking=replace(self.asking, choices=choices))

    def facts(self) -> dict[str, Any]:
        return {"choices": self.asking.choices}

    def as_given(self) -> Any:
        raise InputError(f"{self.name} is not a torch module. Name it as a target of a study.")


def of_questions(settings: QuestionSettings) -> QuestionSettings:
    """Without the settings that a subclass adds."""
    return QuestionSettings(**{f.name: getattr(settings, f.name) for f in fields(QuestionSettings)})
