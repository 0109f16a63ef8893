"""How much an audit does, so that ResNet-18 takes ten to fifteen minutes on two cores."""

from dataclasses import dataclass, replace

from spillover.attacks.cascades import AutoAttack
from spillover.auditing.access import Access
from spillover.models.network import Size

_SMALLEST_SURROGATE_SIDE = 64
_FEWEST_IMAGES = 32
_DRAWS = 8
# Scoring an image's sets behind each mitigation.
_SCORINGS = 140
_QUERIES_IN_A_ROUND = 20
_PARTS_OF_AUTOATTACK = (
    AutoAttack(),
    AutoAttack(fab=False, queries=0),
    AutoAttack(steps=50, rivals=2, fab=False, queries=0),
    AutoAttack(steps=20, rivals=1, fab=False, queries=0),
)


@dataclass(frozen=True)
class Effort:
    size: Size
    access: Access

    @property
    def _pixels(self) -> int:
        return max(self.size[0] * self.size[1], 48 * 48)

    @property
    def queries(self) -> int:
        """For each image. Where the target gives only labels, each follows a whole attack."""
        scores = self._queries_for_scores
        return scores if self.access.scores else scores // _QUERIES_IN_A_ROUND

    @property
    def _queries_for_scores(self) -> int:
        return 100 if self._pixels > 128 * 128 else 250 if self._pixels > 48 * 48 else 500

    @property
    def _in_full(self) -> float:
        """How many images could meet every attack and mitigation in the time."""
        return 1.5e9 / (400 + 2 * self._queries_for_scores) / self._pixels

    @property
    def thorough(self) -> int:
        """The images that do. The rest of the time goes to the exposure of the others."""
        return max(round(0.6 * self._in_full), _FEWEST_IMAGES)

    @property
    def images(self) -> int:
        """With sound gradients, the others cost little. Without, each takes its queries."""
        is_cheap = self.access.gradients == "sound" and not self.access.random
        return max(round(self._in_full * (5 if is_cheap else 1.5) / 10) * 10, _FEWEST_IMAGES)

    @property
    def white_box_passes(self) -> float:
        """In all, for the images that a quick attack leaves standing."""
        return 3e8 / self._pixels

    def within_cap(self, images: int, queries: int, budgets: int) -> int:
        cap = self.access.most_queries
        return min(images, max(cap // (budgets * queries + _SCORINGS), 2)) if cap else images

    def white_box(self, images: int, budgets: int) -> AutoAttack:
        """The most of AutoAttack that there is time for."""
        standing, draws = self.access.standing, _DRAWS if self.access.random else 1
        # Images that are added to settle a gate must not weaken the attack.
        counted = max(min(images, self.images), _FEWEST_IMAGES)
        attacked = counted * standing * (1 + standing * (budgets - 1))
        parts = [replace(part, draws=draws) for part in _PARTS_OF_AUTOATTACK]
        fitting = (p for p in parts if p.most_passes(0) * attacked <= self.white_box_passes)
        return next(fitting, parts[-1])

    def fine_tuning(self, training_images: int) -> str:
        enlarged = max(self.size) < _SMALLEST_SURROGATE_SIDE
        pixels = _SMALLEST_SURROGATE_SIDE**2 if enlarged else self._pixels
        epochs = min(7e7 / pixels / training_images, 10)
        size = f",size={_SMALLEST_SURROGATE_SIDE}" if enlarged else ""
        return f":epochs={epochs:.2g}{size}"
