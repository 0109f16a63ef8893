"""A folder from `spillover train`, or one in the model cache."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from spillover.models.black_box import BlackBox
from spillover.models.network import Size
from spillover.models.training.folder import ModelFolder
from spillover.sources.box import BoxModel
from spillover.sources.interface import Model, Source
from spillover.sources.module import LibraryModel
from spillover.support.randomness import private_global_state
from spillover.support.specs import refuse_settings, split_settings


@dataclass(frozen=True)
class FolderSource(Source):
    folder: ModelFolder

    is_single_label = True

    @classmethod
    def parse(cls, spec: str, *, trust_pickle: bool) -> Self | None:
        folder = ModelFolder(Path(split_settings(spec)[0]).expanduser().absolute())
        if not folder.complete:
            return None
        refuse_settings(spec)
        return cls(folder)

    def _open(self) -> Model:
        if (card := self.folder.card()).kind == "network":
            return LibraryModel(self.folder.network())
        from spillover.classical.pipelines import parse_pipeline

        arrays = self.folder.arrays()
        pipeline = parse_pipeline(card.architecture, card.settings, str(self.folder.path))
        twin = partial(pipeline.differentiable, arrays, card.input_size, card.classes.count)
        box = BlackBox(
            partial(pipeline.predict, arrays),
            classes=card.classes,
            input_size=card.input_size,
            twin=twin if pipeline.has_gradients else None,
        )
        model = BoxModel(box)
        model.hog = pipeline.hog()
        return model

    def as_given(self) -> Any:
        with private_global_state():
            return self.folder.network()

    def input_size(self) -> Size:
        return self.folder.card().input_size

    def trained_on(self) -> set[str]:
        return self.folder.trained_on()

    def facts(self) -> dict[str, Any]:
        card = self.folder.card()
        facts = card.model_dump(include={"kind", "training", "architecture", "search"})
        return facts | {"settings": card.settings if card.kind == "hog" else {}}

    @property
    def bytes_in_a_team(self) -> float:
        is_quick = self.folder.card().kind == "hog"
        return self.folder.weights_file.stat().st_size if is_quick else math.inf
