"""Several models that are ready to load, joined as `a+b`."""

from dataclasses import dataclass

from torch import Tensor, nn

from spillover.data.classes import Classes, match_classes
from spillover.models.classifier import Classifier
from spillover.models.classifiers import NetworkClassifier
from spillover.models.ensemble import Ensemble, members_of
from spillover.sources.inspection import Inspector
from spillover.sources.interface import Material, Model, Source
from spillover.sources.module import ModuleModel
from spillover.support.errors import InputError
from spillover.support.user_code.fingerprint import fingerprint


@dataclass(frozen=True)
class Joined(Source):
    members: tuple[Source, ...]

    def _open(self) -> Model:
        return _JoinedModel([member.load() for member in self.members])

    def identity(self, model: Model) -> str:
        return fingerprint([member.identity(member.load()) for member in self.members])

    def trained_on(self) -> set[str]:
        return {digest for member in self.members for digest in member.trained_on()}

    def input_size(self) -> None:
        return None

    @property
    def needs_data(self) -> bool:
        return any(member.needs_data for member in self.members)

    def for_data(self, classes: Classes, sample: Tensor, material: Material) -> Source:
        return Joined(tuple(one.for_data(classes, sample, material) for one in self.members))

    def finds_originals(self, *, has_train: bool) -> bool:
        return all(member.finds_originals(has_train=has_train) for member in self.members)

    def as_deployed(self) -> Source:
        return Joined(tuple(member.as_deployed() for member in self.members))

    @property
    def runs_users_code(self) -> bool:
        return any(member.runs_users_code for member in self.members)


class _JoinedModel(ModuleModel):
    """Unlike members meet in the data's classes, which each matches as it would alone."""

    module: Ensemble

    def __init__(self, members: list[Model]) -> None:
        networks = [model.network() for model in members]
        if None in networks:
            raise InputError("Every member of an ensemble needs gradients. Join only networks.")
        super().__init__(Ensemble([network for network in networks if network is not None]))
        self._members = members

    def classifier(self, data: Classes, sample: Tensor, chunk: int | None = None) -> Classifier:
        return NetworkClassifier(self._matched(data, sample) or self.module, sample, chunk)

    def classes(self, data: Classes, sample: Tensor) -> Classes:
        return data if self._averages_losses(sample) else super().classes(data, sample)

    def differentiable(self, data: Classes, sample: Tensor, *, deployed: bool = False) -> nn.Module:
        matched = self._matched(data, sample, deployed)
        return matched or super().differentiable(data, sample, deployed=deployed)

    def _averages_losses(self, sample: Tensor) -> bool:
        known = self.module if self.module.classes else self.module.frozen(sample)
        return isinstance(known, Ensemble) and known.averages_losses

    def _matched(self, data: Classes, sample: Tensor, deployed: bool = False) -> Ensemble | None:
        if not self._averages_losses(sample):
            return None
        if len(members_of(self.module)) > len(self._members):
            raise InputError("An ensemble of unlike models cannot hold another. Name each member.")
        inspector, networks, outputs = Inspector(data, sample, can_train=False), [], []
        for model in self._members:
            own, background = inspector.without_background(model.classes(data, sample))
            found = match_classes(data, own, can_train=False, model_name="A member")
            assert found is not None
            outputs.append(found + background)
            networks.append(model.differentiable(data, sample, deployed=deployed))
        return Ensemble(networks, (data, outputs))
