"""A checkpoint of the transformers library, on the Hub or in a folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import timm

from spillover.models.hubs.headless import timm_has_classifier
from spillover.models.outputs import SINGLE_LABEL, multi_label
from spillover.models.preparation.processors import Processor
from spillover.support.errors import InputError, describe, import_extra

SAFELY = {"trust_remote_code": False}
_NO_BAR = {"disable": True}


def rebuilt(stored: dict[str, Any]) -> Any:
    """An untrained model with a stored configuration."""
    transformers = import_extra("transformers", "hf")
    config = transformers.CONFIG_MAPPING[stored["model_type"]].from_dict(stored)
    return transformers.AutoModelForImageClassification.from_config(config, **SAFELY)


class Checkpoint:
    """None of the code that it may come with is run."""

    def __init__(self, name: str) -> None:
        self._name, self._library = name, import_extra("transformers", "hf")
        with quietly(self._library.logging):
            self._config = self._library.AutoConfig.from_pretrained(name, **SAFELY)
        self._wraps_timm = self._config.model_type == "timm_wrapper"

    def _loaded(self, models: Any, **options: Any) -> tuple[Any, set[str]]:
        """The model, and the weights that it lacks and transformers fills with random numbers."""
        with quietly(self._library.logging):
            model, report = models.from_pretrained(
                self._name, config=self._config, output_loading_info=True, **options, **SAFELY
            )
        return model.float(), set(report["missing_keys"]) & dict(model.named_parameters()).keys()

    def tokenizer(self) -> Any:
        try:
            with quietly(self._library.logging):
                return self._library.AutoTokenizer.from_pretrained(self._name, **SAFELY)
        except ImportError as error:
            raise InputError(
                f"The tokenizer of {self._name} needs a package ({describe(error)[:90]}...). For "
                "SigLIP's, run pip install sentencepiece protobuf"
            ) from error

    def processor(self) -> Processor:
        if self._wraps_timm:
            return Processor.of_timm(self._config.architecture, self._config.pretrained_cfg)
        try:
            own = self._library.AutoImageProcessor.from_pretrained(self._name, **SAFELY)
        except OSError as error:
            if not Path(self._name).is_dir():
                raise
            raise InputError(
                f"hf:{self._name} has no readable preprocessor_config.json, which says how the "
                "model's images are resized and scaled. Save the image processor that it was "
                "trained with into that folder, with `processor.save_pretrained`."
            ) from error
        return Processor.of_transformers(own, getattr(self._config, "num_channels", 3) == 1)


class ClassifierCheckpoint(Checkpoint):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        if type(self._config) not in self._library.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
            raise InputError(
                f"hf:{name} has no classifier: transformers cannot classify images with a "
                f"{self._config.model_type} model. Name a checkpoint that was trained to classify."
            )

    def as_published(self, pretrained: bool, single_label: bool) -> Any:
        """The model with its own head, or None if it has none."""
        config = self._config
        # Transformers also gives these types to a binary classifier with one output.
        problem = config.problem_type if config.num_labels > 1 else None
        if problem == "multi_label_classification" and not single_label:
            evidence = f"its config.json has the problem_type {problem}"
            raise multi_label(f"hf:{self._name}", evidence, SINGLE_LABEL)
        if problem == "regression":
            return None
        if not config.num_labels or (self._wraps_timm and self._has_timms_embedding()):
            return None
        model, missing = self._model(pretrained, ignore_mismatched_sizes=False)
        return None if missing else model

    def with_head(self, pretrained: bool, classes: int) -> Any:
        self._config.num_labels, self._config.problem_type = classes, None
        return self._model(pretrained, ignore_mismatched_sizes=True)[0]

    def _model(self, pretrained: bool, **options: Any) -> tuple[Any, set[str]]:
        models = self._library.AutoModelForImageClassification
        if not pretrained:
            return models.from_config(self._config, **SAFELY).float(), set()
        return self._loaded(models, **options)

    def _has_timms_embedding(self) -> bool:
        """Whether it is one of timm's own checkpoints without a classifier, and unchanged."""
        name = f"{self._config.architecture}.{self._config.pretrained_cfg.get('tag')}"
        known = timm.get_pretrained_cfg(name) if name in timm.list_pretrained() else None
        unchanged = known is not None and known.num_classes == self._config.num_labels
        return unchanged and not timm_has_classifier(known)


@contextmanager
def quietly(logging: Any) -> Iterator[None]:
    """Without the bar for reading weights, or the table of missing ones. Downloads keep theirs."""
    with ExitStack() as undo:
        undo.callback(logging.set_verbosity, logging.get_verbosity())
        logging.set_verbosity_error()
        if hook := getattr(logging, "set_tqdm_hook", None):
            undo.callback(hook, hook(lambda bar, given, named: bar(*given, **named | _NO_BAR)))
        yield
