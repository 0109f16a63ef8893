"""Several models that are ready to load, joined as `a+b`."""

from dataclasses import dataclass

from spillover.models.ensemble import Ensemble
from spillover.sources.interface import Model, Source
from spillover.sources.module import ModuleModel
from spillover.support.errors import InputError
from spillover.support.user_code.fingerprint import fingerprint


@dataclass(frozen=True)
class Joined(Source):
    members: tuple[Source, ...]

    def _open(self) -> Model:
        networks = [member.load().network() for member in self.members]
        if None in networks:
            raise InputError("Every member of an ensemble needs gradients. Join only networks.")
        return ModuleModel(Ensemble([network for network in networks if network is not None]))

    def identity(self, model: Model) -> str:
        return fingerprint([member.identity(member.load()) for member in self.members])

    def trained_on(self) -> set[str]:
        return {digest for member in self.members for digest in member.trained_on()}

    def as_deployed(self) -> Source:
        return Joined(tuple(member.as_deployed() for member in self.members))

    @property
    def runs_users_code(self) -> bool:
        return any(member.runs_users_code for member in self.members)
