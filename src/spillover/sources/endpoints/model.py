"""A service's replies as a model's answers."""

from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from spillover.data.classes import Classes, fold
from spillover.models.black_box import BlackBox
from spillover.models.classifier import to_pixels
from spillover.models.hubs.architectures import imagenet_classes
from spillover.models.non_classes import NO_ANSWER
from spillover.models.replies import ReplyReader
from spillover.sources.box import BoxModel
from spillover.sources.endpoints.protocols import Pixels, Reply
from spillover.sources.endpoints.service import Service
from spillover.sources.interface import Model


class EndpointModel(BoxModel):
    holds_weights = False
    may_use_hog = True

    def __init__(self, service: Service, most_queries: int, *, again: bool = False) -> None:
        super().__init__(BlackBox(self._replies, input_size=service.protocol.size))
        self._service, self._again, self.most_queries = service, again, most_queries

    def again(self) -> Model:
        return EndpointModel(self._service, self.most_queries or 0, again=True)

    def classes(self, data: Classes, sample: Tensor) -> Classes:
        answers = self._first_answer(data, sample, scores=True)
        (reply,) = self._replies(to_pixels(self.at_own_size(sample)))
        is_by_name = answers.ndim == 1 or (reply and isinstance(reply.scores, dict))
        return data if is_by_name else Classes(answers.shape[1])

    def box_for(self, data: Classes) -> BlackBox:
        reader = ReplyReader(data, lambda: False)

        @cache
        def index_of(label: int | str) -> int:
            return int(reader.read([_as_spelled_in(data, label)], 1)[0])

        def scores_in(reply: Reply | None) -> Any:
            if reply is None or reply.scores is None:
                return reply and _as_spelled_in(data, reply.label)
            if isinstance(reply.scores, list):
                return np.array(reply.scores, float)
            # A service may name only its top classes. The last place is for any other class.
            lowest = min(reply.scores.values())
            row = np.full(data.count + 1, 0.0 if lowest >= 0 else lowest - 1)
            for label, score in sorted(reply.scores.items(), key=lambda pair: pair[1]):
                row[data.count if (index := index_of(label)) == NO_ANSWER else index] = score
            return row

        def scores(pixels: Pixels) -> list[Any]:
            return [scores_in(reply) for reply in self._replies(pixels)]

        def predict(pixels: Pixels) -> list[Any]:
            """A service's own label decides, if it is one of the data's classes."""
            replies = self._replies(pixels)
            named = [NO_ANSWER if not r or r.label is None else index_of(r.label) for r in replies]
            pairs = zip(replies, named, strict=True)
            if all(0 <= index < data.count for reply, index in pairs if reply):
                return [None if index == NO_ANSWER else index for index in named]
            return [scores_in(reply) for reply in replies]

        return BlackBox(predict, scores, input_size=self.input_size)

    def _replies(self, pixels: Pixels) -> list[Reply | None]:
        replies = [self._service.ask(image, again=self._again) for image in pixels]
        if any(
            reply and isinstance(reply.scores, list) and len(reply.scores) == 1 for reply in replies
        ):
            # JavaScript and Go write a probability of 1.0 as 1.
            whole = {Reply(label=end): Reply(scores=[float(end)]) for end in (0, 1)}
            return [whole.get(r, r) if r and r.scores is None else r for r in replies]
        return replies


def _as_spelled_in(data: Classes, label: Any) -> Any:
    """Hugging Face's services answer with `LABEL_3`, or with the names of ImageNet's classes."""
    if not isinstance(label, str) or (data.names and not data.wordnet_ids and label in data.names):
        return label
    index = _imagenet_indices().get(fold(label.partition(",")[0]))
    if index is None or (data.names and not data.wordnet_ids):
        return label.removeprefix("LABEL_")
    return (imagenet_classes().wordnet_ids or ())[index] if data.wordnet_ids else str(index)


@cache
def _imagenet_indices() -> dict[str, int]:
    return {fold(name): index for index, name in enumerate(imagenet_classes().names or ())}
