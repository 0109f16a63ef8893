"""Looking a model over before any long work: what it is, and how its classes meet the data's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.attacks.recipe import Recipe
from spillover.data.classes import Classes, match_classes
from spillover.errors import InputError, blaming_the_model
from spillover.fingerprint import fingerprint
from spillover.models.classifier import NO_ANSWER, to_pixels
from spillover.models.ensemble import Ensemble, members_of
from spillover.models.files import ModelFile
from spillover.models.headless import Headless
from spillover.models.hubs import imagenet_classes
from spillover.models.loading import NamedNetwork
from spillover.models.network import Network, Size, frozen_copy, size_of
from spillover.models.stored import ModelCard, ModelFolder
from spillover.models.surrogate import Surrogate
from spillover.models.targets import FunctionClassifier
from spillover.models.training import trainable_network
from spillover.study.images import choose_size
from spillover.study.manifest import ModelRecord
from spillover.study.models import StudyModel, Untrained, weights_digest
from spillover.study.sources import (
    Joined,
    Loadable,
    NamedPipeline,
    Source,
    as_black_box,
    as_network,
    load,
    must_fit,
)
from spillover.user_files import files_read

_TRIES = 8


@dataclass(frozen=True)
class Inspector:
    classes: Classes
    sample: Tensor
    """One of the study's images, on the CPU."""
    can_train: bool
    training_images: int = 0

    def inspect(
        self, name: str, source: Source, attacks: Sequence[Recipe] = (), loaded: Any = None
    ) -> StudyModel | Untrained:
        """The model must offer what its `attacks` need: gradients, sites or scores.

        `loaded` is the model, if the caller has it already.
        """
        from_scratch = isinstance(source, NamedNetwork) and self.can_train and not source.pretrained
        if isinstance(source, NamedPipeline | NamedNetwork) and (from_scratch or must_fit(source)):
            return self.untrained(name, source, attacks)

        assert not isinstance(source, NamedPipeline)
        model = load(source) if loaded is None else loaded
        if isinstance(model, Headless):
            if self.can_train and isinstance(source, NamedNetwork):
                return self.untrained(name, source, attacks)
            raise model.refusal()
        with blaming_the_model(), files_read() as files:
            weights = weights_digest(model) if isinstance(model, nn.Module) else None
            identity = self._identify(model, source, weights)
            classes, background = self._without_background(self._classes_of(model))
        trainable = self.can_train and isinstance(source, NamedNetwork)
        outputs = match_classes(self.classes, classes, can_train=trainable, model_name=name)
        if outputs is None:
            assert isinstance(source, NamedNetwork)
            return self.untrained(name, source, attacks)
        self._check_attacks(name, model, attacks)
        record = ModelRecord(
            name=name,
            kind="network" if weights else "function",
            fingerprint=fingerprint(identity, list(files.values())),
            input_size=own_size(model, self.classes) or self._size,
        )
        if isinstance(source, ModelFolder):
            record = _with_card(record, source.card())
        identities = {record.fingerprint}
        if isinstance(model, Ensemble):
            identities |= {weights_digest(m) for m in members_of(model) if m.state_dict()}
        elif weights and model.state_dict():
            identities.add(weights)
        return StudyModel(
            record,
            source,
            classes,
            outputs + background,
            weights,
            frozenset(identities),
            background,
        )

    @property
    def _size(self) -> Size:
        return size_of(self.sample)

    def _identify(self, model: Any, source: Loadable, weights: str | None = None) -> str:
        if isinstance(source, ModelFile):
            return source.digest
        if isinstance(source, Joined):
            return fingerprint([self._identify(load(member), member) for member in source.members])
        if isinstance(model, Network) and isinstance(source, NamedNetwork | ModelFolder):
            # Library code is not walked: its objects hold caches and paths.
            return fingerprint(weights or weights_digest(model), str(model), _preparation(model))
        # Its answers are checked too, and stand for the parts that cannot be read.
        return fingerprint(model, skip_unreadable=True)

    def gives_scores(self, model: Any) -> bool:
        return as_network(model) is not None or self._answer(model, scores=True).ndim == 2

    def _answer(self, model: Any, *, scores: bool = False) -> NDArray[Any]:
        """For the sample or, while that gets no answer, for slightly changed copies."""
        classifier = FunctionClassifier(as_black_box(model, self.classes), self.classes, self._size)
        for shift in range(_TRIES):
            moved = self.sample.roll(shift, 3) + shift / 255
            answers = classifier.answers(to_pixels(moved), scores=scores)
            if answers.ndim == 2 or answers[0] != NO_ANSWER:
                break
        return answers

    def _classes_of(self, model: Any) -> Classes:
        """The model's own classes, found by trying it on one image."""
        if isinstance(model, nn.Module):
            known = model.classes if isinstance(model, Network) else None
            classes = known or frozen_copy(model, self.sample).classes
            assert classes is not None
            return classes
        answers = self._answer(model)
        own = as_black_box(model, self.classes).classes
        return own or (self.classes if answers.ndim == 1 else Classes(answers.shape[1]))

    def _without_background(self, classes: Classes) -> tuple[Classes, int]:
        """Unnamed outputs may be ImageNet's classes, after TensorFlow's background class or not."""
        imagenet = imagenet_classes()
        background = int(classes.count == imagenet.count + 1 != self.classes.count)
        if background:
            names, ids = classes.names, classes.wordnet_ids
            classes = Classes(imagenet.count, names and names[1:], ids and ids[1:])
        unnamed = classes == Classes(imagenet.count)
        return imagenet if unnamed and self.classes.wordnet_ids else classes, background

    def untrained(
        self, name: str, source: NamedNetwork | NamedPipeline, attacks: Sequence[Recipe] = ()
    ) -> Untrained:
        if not self.can_train:
            raise InputError(f"{name} has to be trained. Name its training images with --train.")
        if isinstance(source, NamedPipeline):
            if attacks and not source.pipeline.has_gradients:
                raise _not_a_surrogate(name)
            source.pipeline.check(self._size, self.training_images)
            return Untrained(source, "")
        network = trainable_network(source, self.classes.count, self._size)
        network.classes = self.classes
        self._check_attacks(name, network, attacks)
        return Untrained(source, fingerprint(weights_digest(network), _preparation(network)))

    def _check_attacks(self, name: str, model: Any, attacks: Sequence[Recipe]) -> None:
        if any(recipe.query for recipe in attacks) and not self.gives_scores(model):
            raise InputError(
                f"{name} gives only labels, and a query attack needs scores. Have it return a "
                "score for each class, or choose another attack."
            )
        if all(recipe.query for recipe in attacks):
            return
        if (network := as_network(model)) is None:
            raise _not_a_surrogate(name)
        if tapping := [recipe for recipe in attacks if recipe.taps]:
            surrogate = Surrogate(network, self.sample, "float32")
            for recipe in tapping:
                recipe.tap_sites(surrogate)


def size_for(source: Source, asked: int | Size | None, own_sizes: Collection[Size]) -> Size:
    """The size at which to use images with this model, which is loaded only if that matters."""
    if asked or isinstance(source, NamedPipeline):
        return choose_size(asked, own_sizes, None)
    if isinstance(source, ModelFolder):
        return choose_size(None, own_sizes, source.card().input_size)
    return choose_size(None, own_sizes, own_size(load(source), Classes(0)))


def own_size(model: Any, classes: Classes) -> Size | None:
    """The size that a loaded model resizes its input to, if it has one."""
    if isinstance(model, nn.Module):
        return model.input_size if isinstance(model, Network) else None
    return as_black_box(model, classes).input_size


def _preparation(network: Network) -> tuple[Any, ...]:
    usual = network.input_size, network.mean, network.std
    return (*usual, network.processor) if network.processor else usual


def _not_a_surrogate(name: str) -> InputError:
    return InputError(
        f"{name} gives no gradients, so it cannot be a surrogate. Make it a --target, and craft "
        "on a network."
    )


def _with_card(record: ModelRecord, card: ModelCard) -> ModelRecord:
    facts = card.model_dump(include={"kind", "training", "architecture", "search"})
    return record.model_copy(
        update=facts | {"settings": card.settings if card.kind == "hog" else {}}
    )
