"""What a study can measure beside its attacks. Each kind is listed in `EXTRAS`."""

from abc import ABC, abstractmethod

from spillover.attacks.recipe import Recipe
from spillover.study.plan.sets import Plan
from spillover.study.run import Run
from spillover.study.settings.study import Study
from spillover.study.store.manifest import Manifest


class Extra(ABC):
    def __init__(self, run: Run, plan: Plan) -> None:
        self.run, self.plan = run, plan

    @staticmethod
    @abstractmethod
    def needs(study: Study) -> list[Recipe]:
        """Attacks that each surrogate must be fit for, so that this can be checked first."""

    @abstractmethod
    def work(self) -> None:
        """Do what is missing."""

    @abstractmethod
    def store(self, manifest: Manifest, earlier: Manifest | None) -> Manifest:
        """Write its files, with what still holds of an earlier command's, and record them."""
