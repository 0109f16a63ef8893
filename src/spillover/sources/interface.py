"""What every model is, whatever kind of name, file or object it came from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from spillover.data.classes import Classes
from spillover.data.imageset import ImageSet
from spillover.data.scanned import ScannedImages
from spillover.models.classifier import Classifier
from spillover.models.copies.recording import NoCopy
from spillover.models.network import Size
from spillover.models.runtime.devices import Precision
from spillover.models.training.folder import ModelCard
from spillover.support.errors import InputError
from spillover.support.progress import Advance, Progress
from spillover.support.randomness import private_global_state
from spillover.support.specs import split_settings

if TYPE_CHECKING:
    from spillover.classical.hog import HOG

Outputs = Callable[[NDArray[np.uint8]], NDArray[Any]]


class Model(ABC):
    """A loaded model, which says what it offers.

    `data` is the data's classes, and `sample` one of its images on the device to use.
    """

    input_size: Size | None = None
    """What it resizes images to, if it has a size of its own."""
    holds_weights = True
    """False for a function, which may stand for a service."""
    most_queries: int | None = None
    """How many images one command may ask about."""
    hog: "HOG | None" = None
    """The features that it is known to compute."""
    may_use_hog = False
    smooths_gradients = False
    """Whether its twin's gradient differs from the true one on purpose, as a HOG twin's does."""
    why_no_copy = ""
    """Set once a copy has failed, and its own gradients were given in place of one."""
    families: frozenset[str] = frozenset()
    """Those of the pretrained encoders inside it, such as SigLIP. See `families_in`."""
    refusal: InputError | None = None
    """Why it cannot answer until it is trained."""

    @abstractmethod
    def classifier(self, data: Classes, sample: Tensor, chunk: int | None = None) -> Classifier: ...

    @abstractmethod
    def classes(self, data: Classes, sample: Tensor) -> Classes: ...

    @abstractmethod
    def gives_scores(self, data: Classes, sample: Tensor) -> bool: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """Equal for models that compute the same, in any process."""

    def network(self) -> nn.Module | None:
        """The model as a torch module, if it is one or has a twin for any image."""
        return None

    def differentiable(self, data: Classes, sample: Tensor, *, deployed: bool = False) -> nn.Module:
        """What attacks take the gradients of. It raises `NoCopy` if there is no such thing.

        If `deployed`, the gradients pass whatever hides them in the model as it is.
        """
        if (network := self.network()) is None:
            raise NoCopy("it is known only by its answers")
        return network

    def scorer(self, data: Classes, sample: Tensor, chunk: int | None = None) -> Classifier:
        """What query attacks ask."""
        return self.classifier(data, sample, chunk)

    def again(self) -> "Model":
        """The model, such that it answers an image anew though it was asked about it before."""
        return self

    def encoder(self) -> nn.Module | None:
        """From images to embeddings, if a study should measure how far those move."""
        return None

    def weights(self) -> str | None:
        """A hash of a network's weights."""
        return None

    def networks_within(self) -> set[str]:
        """The hash of each network's weights, so that a wrapped or joined one is recognised."""
        return set()

    def check_output(self, images: ImageSet) -> None:  # noqa: B027
        """Refuse it if clean images leave in doubt that the output in use is its class scores."""

    def raw_outputs(self, images: ImageSet) -> Iterator[Outputs]:
        """From pixels to the outputs as they are given, where those could be independent tags."""
        return iter(())


class Conventions(NamedTuple):
    """The ways in which a file might expect its input, each under the spec that names it."""

    as_it_is: str
    others: dict[str, "Source"]

    @classmethod
    def among(
        cls, spec: str, usual: tuple[str, Iterable[str]], source_of: Callable[[str], "Source"]
    ) -> Self | None:
        """`usual` spells the default and the others. What `spec` gives itself is left as it is."""
        given = split_settings(spec)[1]

        def completed(scaling: str) -> str:
            added = [pair for pair in scaling.split(",") if pair.partition("=")[0] not in given]
            return spec + ("," if given else ":") + ",".join(added) if added else spec

        others = {other: source_of(other) for other in map(completed, usual[1]) if other != spec}
        return cls(completed(usual[0]), others) if others else None


@dataclass(frozen=True)
class Material:
    """What a model without classes of its own can be made from. Images have the study's size."""

    train: ScannedImages | None = None
    data: ImageSet | None = None
    scored: ScannedImages | None = None
    """Those of the data that the study uses."""
    label: Callable[[ImageSet], NDArray[np.int64]] | None = None
    """Stands in for the labels of data that has none."""
    device: str | None = None
    progress: Progress = field(default_factory=lambda: Progress(quiet=True))


class Source(ABC):
    """Where a model comes from. It is small enough to send to a worker, which loads the model."""

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        """The source that `spec` names, or None if that is not of this kind."""
        return None

    @abstractmethod
    def _open(self) -> Model: ...

    def load(self) -> Model:
        with private_global_state():
            return self._open()

    def as_given(self) -> Any:
        """What `load_model` returns."""
        return self.load().network()

    def identity(self, model: Model) -> str:
        """What the results of its loaded model are kept under."""
        return model.fingerprint()

    def input_size(self) -> Size | None:
        return self.load().input_size

    def trained_on(self) -> set[str]:
        """The hashes of its training images, where they are known."""
        return set()

    def facts(self) -> dict[str, Any]:
        """What else its `ModelRecord` says."""
        return {}

    def as_deployed(self) -> "Source":
        """With the preparation that its owner would use, where studies use the field's."""
        return self

    def begin(self, folder: Path | None, progress: Progress) -> "Source":
        """Ready for one command, which has locked its run folder if it has one."""
        return self

    @property
    def needs_data(self) -> bool:
        """Whether it can be loaded only after `for_data`."""
        return False

    def for_data(self, classes: Classes, sample: Tensor, material: Material) -> "Source":
        """Ready to load, if it takes its classes from the data. `classes` may be empty."""
        return self

    def without_training_images(self) -> "Source":
        """Such that training images which the user did not name leave its task as it is."""
        return self

    def finds_originals(self, *, has_train: bool) -> bool:
        """Whether it answers with one of the data's images, and so knows no class itself."""
        return False

    def searching(self, images: ImageSet) -> "Source":
        """Such that it looks for originals among all of these, though a study has only a part."""
        return self

    def attacked_by_image(self) -> "Source":
        """Such that attacks get a score for each original that it may find, and not for each class.

        That suits only untargeted attacks which are made for each image.
        """
        return self

    def labels_to_attack(self, outputs: NDArray[np.int64], ids: Sequence[str]) -> NDArray[np.int64]:
        """Where attacks find these images' scores, given the `outputs` of their classes."""
        return outputs

    def as_classes(self, answers: NDArray[np.int64], ids: Sequence[str]) -> NDArray[np.int64]:
        """Its classifier's answers about these images, as indices of its classes."""
        return answers

    def conventions(self) -> Conventions | None:
        """None if there is nothing to guess."""
        return None

    @property
    def runs_users_code(self) -> bool:
        """If so, its answers may change in ways that no hash can follow."""
        return False

    @property
    def is_single_label(self) -> bool:
        """Whether that is known without trying it."""
        return False

    @property
    def bytes_in_a_team(self) -> float:
        """The memory that it takes if it is quick enough to share the decoding of images."""
        return math.inf

    @property
    def trainer(self) -> "Trainer | None":
        return None

    @property
    def needs_training(self) -> bool:
        """Whether it cannot be used as it is."""
        return False


class Trainer(ABC):
    """Makes a model from training images. Its `repr` holds all its settings."""

    name: str
    effort: ClassVar[float] = 1
    """Its share of a progress bar."""
    uses_precision: ClassVar[bool] = True

    @property
    @abstractmethod
    def pretrained(self) -> bool: ...

    @property
    def has_gradients(self) -> bool:
        """Whether the trained model will."""
        return True

    @property
    def hog(self) -> "HOG | None":
        return None

    @abstractmethod
    def start(self, classes: Classes, size: Size, images: int) -> tuple[str, Model | None]:
        """Check that training can work. Gives a hash of what it starts from, and that model."""

    @abstractmethod
    def fit(
        self,
        images: ScannedImages,
        device: str | None,
        precision: Precision,
        checkpoint: Path,
        advance: Advance,
    ) -> tuple[ModelCard, dict[str, NDArray[Any]]]: ...

    def finish(self) -> None:  # noqa: B027
        """Free what it kept for other fits on the same images."""
