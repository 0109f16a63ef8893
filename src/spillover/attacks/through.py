"""Attacking through a defence that the attacker knows."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from spillover.attacks.limits import Copies
from spillover.attacks.parts import Rows, View
from spillover.defences.base import Transparent
from spillover.defences.catalogue import is_built_in, parse_defence
from spillover.support.errors import InputError


@dataclass(frozen=True)
class Through(View):
    """The surrogate sees what the defence would show it.

    A random defence is averaged over `draws` draws a step. Where a defence has no gradient, the
    gradient passes straight through. In a study, leaving out `defence` gives one attack for each of
    the study's defences. Example: `apgd+through:defence=jpeg`.

    Athalye, Carlini and Wagner, "Obfuscated Gradients Give a False Sense of Security:
    Circumventing Defenses to Adversarial Examples".
    """

    defence: Any = None
    draws: Copies = 4

    # A defence stands directly in front of the network.
    order = 1

    def __post_init__(self) -> None:
        if self.defence is not None and not is_built_in(defence := self._defence):
            # Once, so that the user's file is not run again at each pass.
            object.__setattr__(self, "defence", defence)

    @property
    def _defence(self) -> Transparent:
        if self.defence is None:
            raise InputError("Name the defence to go through, as in apgd+through:defence=jpeg.")
        if not isinstance(defence := parse_defence(self.defence), Transparent):
            raise InputError(
                f"{self.defence} sums the scores of several views, so an attack cannot go through "
                "it. Name another, as in through:defence=jpeg."
            )
        return defence

    @property
    def moves_pixels(self) -> bool:
        return self.defence is not None and self._defence.moves_pixels

    @property
    def copies(self) -> int:
        return self.draws if self.defence is None or self._defence.random else 1

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        return self._defence.view(images, rows.draws)
