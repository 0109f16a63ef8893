"""The plan of a study: its sets and cells, each keyed by all that it depends on."""

from collections.abc import Mapping
from typing import Any

from spillover import __version__
from spillover.attacks.recipe import Recipe
from spillover.budgets import spell_eps
from spillover.filenames import slug
from spillover.fingerprint import fingerprint
from spillover.storage import digest, key_of
from spillover.study.code_version import code_version
from spillover.study.crafts import Craft
from spillover.study.images import Images
from spillover.study.manifest import CLEAN, NO_DEFENCE, NOISE, CellRecord, SetRecord, shuffled
from spillover.study.models import StudyModel
from spillover.study.preparation import Setup


class Plan:
    def __init__(self, setup: Setup, models: Mapping[str, StudyModel], pool: Images | None) -> None:
        self.setup, self._study, self.models, self.pool = setup, setup.study, models, pool
        self._recipes: dict[tuple[str, str, str | None], Recipe] = {}
        self.origins: dict[str, SetRecord] = {}
        """The attack's set, by the key of its shuffled control."""
        self.sets = [self._add_cells(self._set("clean", CLEAN, 0, seed)) for seed in self._seeds]

    @property
    def _seeds(self) -> list[int]:
        return list(dict.fromkeys(self._study.seeds))

    def add_noise(self) -> None:
        for eps in dict.fromkeys(eps for craft in self.setup.crafts for eps in craft.budgets):
            self.sets += [self._add_cells(self._set("noise", NOISE, eps, s)) for s in self._seeds]

    def add_attack(self, craft: Craft) -> None:
        """Plan a calibrated recipe, with its shuffled control, at every budget and seed."""
        study, surrogate, attack, recipe = self._study, craft.surrogate, craft.attack, craft.recipe
        pool = self.pool.record().fingerprint if self.pool and recipe.needs_pool else None
        code = fingerprint(recipe)
        depends = self.models[surrogate].record.fingerprint, code, pool, study.precision
        self._recipes[surrogate, attack, code] = recipe
        for eps in craft.budgets:
            for seed in self._seeds:
                crafted = self._set("attack", attack, eps, seed, surrogate, depends)
                crafted.recipe, crafted.recipe_fingerprint = repr(recipe), code
                crafted.through = craft.through
                crafted.queries = recipe.query.queries if recipe.query else 0
                self.sets.append(self._add_cells(crafted))
                if craft.shuffled:
                    moved = self._set(
                        "shuffled", shuffled(attack), eps, seed, surrogate, crafted.key
                    )
                    moved.recipe_fingerprint, moved.through = code, craft.through
                    self.origins[moved.key] = crafted
                    self.sets.append(self._add_cells(moved))

    def recipe_of(self, record: SetRecord) -> Recipe | None:
        """What crafts an attack's set, which may be an earlier command's at another budget."""
        return self._recipes.get((record.surrogate, record.attack, record.recipe_fingerprint))

    def _set(
        self,
        kind: Any,
        attack: str,
        eps: float,
        seed: int,
        surrogate: str = "",
        depends: Any = None,
    ) -> SetRecord:
        study, folder = self._study, None
        if kind != "clean":
            top = "images" if kind == "attack" else "controls"
            names = [slug(name) for name in (surrogate, attack) if name]
            budget = spell_eps(eps, study.norm).replace("/", "_")
            folder = "/".join([top, *names, f"eps-{budget}", f"seed-{seed}"])
        # The folder spells the budget and the seed; clean images depend on neither.
        if folder and self.setup.images.grey:
            depends = depends, "grey"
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

    def _add_cells(self, record: SetRecord) -> SetRecord:
        own = [record.surrogate] if record.surrogate else list(self._study.models)
        names = dict.fromkeys([*own, *self._study.named_targets])
        crafted_on = self.models[record.surrogate].identities if record.surrogate else set()
        for target in (self.models[name] for name in names if name in self.models):
            for name in self._defences_for(record, target.name):
                defence = self.setup.defences[name]
                answering = [self.models[helper] for helper in defence.models] or [target]
                identity = [(m.record.fingerprint, digest(m.outputs), m.classes) for m in answering]
                seed = record.seed if defence.random else None
                record.cells.append(
                    CellRecord(
                        defence=name,
                        target=target.name,
                        white_box=any(m.identities & crafted_on for m in answering),
                        key=key_of(record.key, identity, defence, seed, code_version()),
                        images=len(self.setup.images),
                    )
                )
        return record

    def _defences_for(self, record: SetRecord, target: str) -> list[str]:
        if self._study.defended and target not in self._study.defended:
            return [NO_DEFENCE]
        return [NO_DEFENCE, record.through] if record.through else list(self.setup.defences)
