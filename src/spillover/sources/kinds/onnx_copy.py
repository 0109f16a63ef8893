"""An ONNX file's differentiable copy, checked against ONNX Runtime."""

import numpy as np
import torch
from torch import Tensor

from spillover.data.classes import Classes
from spillover.models.classifier import to_pixels
from spillover.models.copies.batches import InBatches
from spillover.models.copies.checked import EXACT, QUANTISED, differentiable_copy, is_close, nearby
from spillover.models.copies.recording import NoCopy
from spillover.models.copies.votes import in_places
from spillover.models.network import Network
from spillover.models.onnx_graphs.graph import Graph
from spillover.models.replies import ReplyReader
from spillover.sources.kinds.onnx_session import Session


def copy_of(session: Session, classes: Classes, sample: Tensor) -> Network:
    images, batch = nearby(sample), session.input.batch
    expected = session(to_pixels(images))
    graph = Graph.load(session.path)
    name, labels = graph.scores_behind(session.output_name)
    reader = ReplyReader(classes, lambda: False)
    # Scores keep their own order, whatever labels the graph has for them.
    gives_labels = expected.dtype.kind != "f"
    places = reader.read(labels, len(labels)).tolist() if labels and gives_labels else None

    def scores(images: Tensor) -> Tensor:
        (found,) = graph.evaluate({session.input_name: _as_input(session, images)}, [name])
        found = found.reshape(len(images), -1)
        if places is None:
            return found
        return in_places(found, torch.tensor(places), max(classes.count, max(places) + 1))

    try:
        graph.fold(name)
        with torch.no_grad():
            found = (InBatches(scores, batch) if batch else scores)(images)
    except (RuntimeError, TypeError, ValueError, LookupError, AssertionError) as error:
        raise NoCopy(f"running it in torch raised {type(error).__name__}") from error
    if name == session.output_name and not labels:
        agrees = is_close(found, torch.tensor(expected), QUANTISED if graph.is_quantised else EXACT)
    else:
        answers = reader.read(expected, len(images)) if gives_labels else expected.argmax(1)
        agrees = bool(np.mean(found.argmax(1).numpy() == answers) > 0.5)
    if not agrees:
        raise NoCopy("its copy in torch answers differently")
    return differentiable_copy(scores, sample, batch)


def _as_input(session: Session, images: Tensor) -> Tensor:
    inputs = session.input.of(255 * images)
    return inputs.float() if inputs.is_floating_point() else inputs
