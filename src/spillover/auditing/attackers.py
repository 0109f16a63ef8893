"""The attackers who know more than the classes, and what the report must say of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from spillover.attacks.cascades import AutoAttack
from spillover.auditing.access import Access
from spillover.defences.catalogue import is_opaque
from spillover.study.settings.study import SingleAttack, Study
from spillover.study.store.manifest import NO_DEFENCE
from spillover.support.specs import setting_names

FULL_ATTACK = "apgd:steps=20"
AWARE_ATTACK = "mi-fgsm+through:relative_step=0.25,draws=2"
ASKING_ATTACK = "strong-10+ask"
UNIVERSAL_ATTACK = "mi-fgsm:steps=20,mu=0.9"


@dataclass(frozen=True)
class Attackers:
    target: str
    access: Access
    study: Study
    surrogate: str
    queries: int
    white_box: AutoAttack

    def probes(self) -> Iterator[SingleAttack]:
        target, access, budgets = self.target, self.access, self.study.budgets
        on_twins = UNIVERSAL_ATTACK if self.study.universal else FULL_ATTACK
        yield from (SingleAttack(model=twin, attack=on_twins) for twin in access.twins)
        defences = [spec for name, spec in self.study.named_defences.items() if name != NO_DEFENCE]
        if access.gradients and self.study.universal:
            yield SingleAttack(model=target, attack=UNIVERSAL_ATTACK)
        elif access.gradients:
            yield SingleAttack(model=target, attack=_spec_of(self.white_box))
            if defences:
                # AutoAttack stops at the first image that works, which a mitigation undoes easily.
                yield SingleAttack(model=target, attack=FULL_ATTACK, thorough_only=True)
        if not all(map(is_opaque, defences)):
            informed = target if access.gradients else [*access.twins, self.surrogate][0]
            middle: list[float | str] = [sorted(budgets)[len(budgets) // 2]]
            yield SingleAttack(model=informed, attack=AWARE_ATTACK, eps=middle, thorough_only=True)
        if self.study.universal:
            return
        if access.scores:
            attack, is_a_check = f"square:queries={self.queries}", access.gradients == "sound"
            yield SingleAttack(model=target, attack=attack, thorough_only=is_a_check)
        elif not access.gradients:
            yield SingleAttack(
                model=self.surrogate, attack=f"{ASKING_ATTACK}:rounds={self.queries}"
            )

    def untested(self) -> Iterator[str]:
        if not self.access.gradients:
            yield "White-box attacks, since the target gives no gradients."
        elif not (self.white_box.queries or self.study.universal):
            yield "The rest of AutoAttack. For all of it, use `spillover run --attack autoattack`."
        if self.study.universal:
            yield "Attacks that are made for each image, by gradients or by queries."
        elif not self.access.scores:
            yield "Query attacks that need the target's scores, or thousands of its labels."
        for name, spec in self.study.named_defences.items():
            if is_opaque(spec):
                yield f"An attacker who knows of {name}, since no attack here goes through it."

    def remarks(self) -> Iterator[str]:
        if self.access.gradients and not self.study.universal:
            share = "all" if self.white_box.queries and self.white_box.fab else "part"
            yield f"The white-box attacker ran {share} of AutoAttack: {self.white_box.in_words()}."
        if self.access.copied:
            yield "Its gradients came from a checked copy, and every answer from the model itself."
        if self.access.random and self.access.gradients:
            yield (
                f"The model is random, so each gradient is a mean of {self.white_box.draws} draws, "
                "and each image is scored on one."
            )


def _spec_of(attack: AutoAttack) -> str:
    own = [key for key in setting_names(attack) if getattr(attack, key) != getattr(AutoAttack, key)]
    settings = ",".join(f"{key}={getattr(attack, key)}".lower() for key in own)
    return f"autoattack:{settings}" if own else "autoattack"
