"""The plan of a study: its sets and cells, each keyed by all that it depends on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product
from typing import Any

from spillover import __version__
from spillover.attacks.recipe import Recipe
from spillover.data.scanned import ScannedImages
from spillover.sources.matched import MatchedModel
from spillover.study.plan.attacks import PlannedAttack
from spillover.study.plan.code_version import code_version
from spillover.study.plan.setup import Setup
from spillover.study.store.manifest import CLEAN, NO_DEFENCE, NOISE, CellRecord, SetRecord, shuffled
from spillover.support.filenames import slug
from spillover.support.storage import digest, key_of
from spillover.support.user_code.fingerprint import fingerprint
from spillover.threats.budgets import spell_eps


@dataclass(frozen=True)
class Plan:
    setup: Setup
    models: Mapping[str, MatchedModel]
    pool: ScannedImages | None
    attacks: Sequence[PlannedAttack] = ()
    """Calibrated, and only those whose surrogates work."""

    @cached_property
    def sets(self) -> list[SetRecord]:
        """The clean images, the noise, then each attack and its shuffled control."""
        budgets = dict.fromkeys(eps for attack in self.setup.attacks for eps in attack.budgets)
        sets = [self._set("clean", CLEAN, 0, seed) for seed in self._seeds]
        sets += [self._set("noise", NOISE, *pair) for pair in product(budgets, self._seeds)]
        sets += [record for attack in self.attacks for record in self._sets_of(attack)]
        return [record.but(cells=list(self._cells(record))) for record in sets]

    def recipe_of(self, record: SetRecord) -> Recipe | None:
        """What crafts an attack's set, which may be an earlier command's at another budget."""
        recipe, code = self._recipes.get((record.surrogate, record.attack), (None, None))
        return recipe if code == record.recipe_fingerprint else None

    def origin_of(self, record: SetRecord) -> SetRecord | None:
        """The attack's set that a shuffled control moves the perturbations of."""
        return self._origins.get(record.key)

    def size_of(self, record: SetRecord) -> int:
        return min(len(self.setup.images), record.limit or len(self.setup.images))

    def asked_by(self, recipe: Recipe) -> MatchedModel | None:
        """The target, if the attack asks it and it works."""
        if not (recipe.cascade and recipe.cascade.asks_the_target):
            return None
        return self.models.get(next(iter(self.setup.study.named_targets)))

    def next_smaller(self, record: SetRecord) -> SetRecord | None:
        """The same attack's set at the budget below."""
        name = record.surrogate, record.attack, record.seed
        smaller = [s for s in self.sets if (s.surrogate, s.attack, s.seed) == name]
        return max((s for s in smaller if s.eps < record.eps), key=lambda s: s.eps, default=None)

    def _most_behind(self, defence: str) -> int:
        return (defence != NO_DEFENCE and self.setup.study.thorough) or len(self.setup.images)

    @cached_property
    def _origins(self) -> dict[str, SetRecord]:
        return {one.key: origin for origin, one in pairwise(self.sets) if one.kind == "shuffled"}

    @property
    def _seeds(self) -> list[int]:
        return list(dict.fromkeys(self.setup.study.seeds))

    @cached_property
    def _recipes(self) -> dict[tuple[str, str], tuple[Recipe, str]]:
        return {(a.surrogate, a.attack): (a.recipe, fingerprint(a.recipe)) for a in self.attacks}

    def _sets_of(self, planned: PlannedAttack) -> Iterator[SetRecord]:
        surrogate, attack = planned.surrogate, planned.attack
        recipe, code = self._recipes[surrogate, attack]
        pool = self.pool.fingerprint if self.pool and recipe.needs_pool else None
        depends: tuple[Any, ...] = (
            self.models[surrogate].record.fingerprint,
            code,
            pool,
            self.setup.study.precision,
        )
        asked = self.asked_by(recipe)
        if asked or self.models[surrogate].deployed:
            depends = *depends, "as deployed", asked and asked.record.fingerprint
        if examples := self.setup.examples:
            aims = examples.set.target_labels
            depends = *depends, "universal", examples.fingerprint, aims if aims is None else aims[0]
        if planned.through and isinstance(own := self.setup.identities[planned.through], tuple):
            depends = *depends, own
        shared = {"recipe_fingerprint": code, "through": planned.through}
        for eps, seed in product(planned.budgets, self._seeds):
            crafted = self._set("attack", attack, eps, seed, surrogate, depends)
            crafted = crafted.but(limit=planned.limit, asked=asked and asked.name)
            yield crafted.but(
                recipe=repr(recipe), settings=recipe.settings(), queries=recipe.queries, **shared
            )
            if planned.shuffled:
                moved = self._set("shuffled", shuffled(attack), eps, seed, surrogate, crafted.key)
                yield moved.but(limit=self.setup.study.thorough, **shared)

    def _set(
        self,
        kind: Any,
        attack: str,
        eps: float,
        seed: int,
        surrogate: str = "",
        depends: Any = None,
    ) -> SetRecord:
        study, folder = self.setup.study, None
        if kind != "clean":
            top = "images" if kind == "attack" else "controls"
            names = [slug(name) for name in (surrogate, attack) if name]
            budget = spell_eps(eps, study.norm).replace("/", "_")
            folder = "/".join([top, *names, f"eps-{budget}", f"seed-{seed}"])
            depends = (depends, "grey") if self.setup.images.grey else depends
        # The folder spells the budget and the seed; clean images depend on neither.
        key = key_of(__version__, self.setup.size, study.norm, study.targeted, folder, depends)
        return SetRecord(
            kind=kind,
            surrogate=surrogate,
            attack=attack,
            eps=eps,
            seed=seed,
            key=key,
            folder=folder,
        )

    def _cells(self, record: SetRecord) -> Iterator[CellRecord]:
        study = self.setup.study
        own = [record.surrogate] if record.surrogate else list(study.models)
        names = dict.fromkeys([*([] if study.hold_out else own), *study.named_targets])
        crafted_on = self.models[record.surrogate].identities if record.surrogate else set()
        for target in (self.models[name] for name in names if name in self.models):
            for name in self._defences_for(record, target.name):
                defence = self.setup.defences[name]
                answering = [self.models[helper] for helper in defence.models] or [target]
                identity = [(m.record.fingerprint, digest(m.outputs), m.classes) for m in answering]
                seed = record.seed if defence.random else None
                yield CellRecord(
                    defence=name,
                    target=target.name,
                    white_box=any(m.identities & crafted_on for m in answering),
                    key=key_of(
                        record.key, identity, self.setup.identities[name], seed, code_version()
                    ),
                    images=min(self.size_of(record), self._most_behind(name)),
                )

    def _defences_for(self, record: SetRecord, target: str) -> list[str]:
        if (defended := self.setup.study.defended) and target not in defended:
            return [NO_DEFENCE]
        return [NO_DEFENCE, record.through] if record.through else list(self.setup.defences)
