"""Looking a model over before any long work: what it is, and how its classes meet the data's."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from spillover.attacks.recipe import Recipe
from spillover.data.classes import Classes, match_classes
from spillover.models.copies.recording import NoCopy
from spillover.models.hubs.architectures import imagenet_classes
from spillover.models.network import size_of
from spillover.models.surrogate import Surrogate
from spillover.sources.interface import Material, Model, Source, Trainer
from spillover.sources.matched import MatchedModel, Untrained
from spillover.sources.record import ModelRecord
from spillover.support.errors import InputError, blaming_the_model
from spillover.support.user_code.files import files_read
from spillover.support.user_code.fingerprint import fingerprint


@dataclass(frozen=True)
class Inspector:
    classes: Classes
    sample: Tensor
    """One of the study's images, on the CPU."""
    can_train: bool
    training_images: int = 0
    material: Material = field(default_factory=Material)

    def inspect(
        self, name: str, source: Source, attacks: Sequence[Recipe] = (), loaded: Model | None = None
    ) -> MatchedModel | Untrained:
        """The model must offer what its `attacks` need: gradients, sites or scores.

        `loaded` is the model, if the caller has it already.
        """
        trainer = source.trainer if self.can_train or source.needs_training else None
        if trainer and (source.needs_training or not trainer.pretrained):
            return self.untrained(name, trainer, attacks)

        source = source.for_data(self.classes, self.sample, self.material)
        model = loaded or source.load()
        if model.refusal and trainer:
            return self.untrained(name, trainer, attacks)
        if model.refusal:
            raise model.refusal
        with blaming_the_model(), files_read() as files:
            weights, identity = model.weights(), source.identity(model)
            classes, background = self.without_background(model.classes(self.classes, self.sample))
        outputs = match_classes(self.classes, classes, can_train=bool(trainer), model_name=name)
        if outputs is None:
            assert trainer is not None
            return self.untrained(name, trainer, attacks)
        self._check_attacks(name, model, attacks)
        record = ModelRecord(
            name=name,
            kind="network" if weights else "function",
            fingerprint=fingerprint(identity, list(files.values())),
            input_size=model.input_size or size_of(self.sample),
            families=sorted(model.families),
        ).but(**source.facts())
        identities = frozenset({record.fingerprint, *model.networks_within()})
        return MatchedModel(
            record, source, classes, outputs + background, weights, identities, background
        )

    def untrained(self, name: str, trainer: Trainer, attacks: Sequence[Recipe] = ()) -> Untrained:
        if not self.can_train:
            raise InputError(f"{name} has to be trained. Name its training images with --train.")
        if attacks and not trainer.has_gradients:
            raise _not_a_surrogate(name)
        start, model = trainer.start(self.classes, size_of(self.sample), self.training_images)
        if model:
            self._check_attacks(name, model, attacks)
        return Untrained(trainer, start)

    def without_background(self, classes: Classes) -> tuple[Classes, int]:
        """Unnamed outputs may be ImageNet's classes, after TensorFlow's background class or not."""
        imagenet = imagenet_classes()
        background = int(classes.count == imagenet.count + 1 != self.classes.count)
        if background:
            names, ids = classes.names, classes.wordnet_ids
            classes = Classes(imagenet.count, names and names[1:], ids and ids[1:])
        unnamed = classes == Classes(imagenet.count)
        return imagenet if unnamed and self.classes.wordnet_ids else classes, background

    def _check_attacks(self, name: str, model: Model, attacks: Sequence[Recipe]) -> None:
        queried = any(recipe.query for recipe in attacks)
        with blaming_the_model():
            if queried and not model.gives_scores(self.classes, self.sample):
                raise InputError(
                    f"{name} gives only labels, and a query attack needs scores. Have it return a "
                    "score for each class, or choose another attack."
                )
        if all(recipe.query for recipe in attacks):
            return
        try:
            with blaming_the_model(sparing=NoCopy):
                network = model.differentiable(self.classes, self.sample)
        except NoCopy as cause:
            raise _not_a_surrogate(name, f", since {cause}") from None
        if tapping := [recipe for recipe in attacks if recipe.taps]:
            surrogate = Surrogate(network, self.sample, "float32")
            for recipe in tapping:
                recipe.tap_sites(surrogate)


def _not_a_surrogate(name: str, why: str = "") -> InputError:
    return InputError(
        f"{name} gives no gradients{why}, so it cannot be a surrogate. Make it a --target, and "
        "craft on a network."
    )
