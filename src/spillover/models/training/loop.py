"""Training a network, or fine-tuning it, on a set of images."""

import io
import math
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from spillover.data.imageset import ImageSet
from spillover.models.classifier import to_images
from spillover.models.hubs.named import NamedNetwork, NetworkSettings
from spillover.models.network import Network, Size
from spillover.models.runtime.chunks import Chunker
from spillover.models.runtime.devices import Precision, fast_at_bfloat16, own_modes
from spillover.models.training.adversarial import USUAL_STEPS, attacked
from spillover.models.training.convolutions import speed_up_training
from spillover.models.training.folder import FORMAT_VERSION, ModelCard
from spillover.support.errors import InputError, describe
from spillover.support.progress import Advance
from spillover.support.randomness import private_global_state
from spillover.support.storage import write_atomically
from spillover.threats.budgets import spell_eps

# Forward operations in the default amount of training: a few minutes on two cores.
_DEFAULT_WORK = 1.2e13
_MOST_DEFAULT_EPOCHS = 30
_FEWEST_STEPS = 100
_WARM_UP = 0.15
_DECODED_AT_ONCE = 256


@dataclass(frozen=True)
class TrainingPlan:
    epochs: float
    batch: int
    lr: float


def train_network(
    model: NamedNetwork,
    data: ImageSet,
    device: torch.device,
    precision: Precision,
    checkpoint: Path,
    advance: Advance,
) -> tuple[ModelCard, dict[str, NDArray[Any]]]:
    """Train, resuming from the last epoch in `checkpoint`. `advance` adds up to 1."""
    assert data.size is not None
    with own_modes(device):
        network = trainable_network(model, data.classes.count, data.size)
        schedule = _schedule(network, model, data)
        network.to(device)
        network.autocasts = precision == "auto" and fast_at_bfloat16(device)
        if device.type == "cpu" and not network.autocasts:
            speed_up_training(network)
        _Training(network, model, data, schedule).run(checkpoint, advance)
    assert network.input_size is not None
    backbone: Any = network.backbone
    verb = "fine-tuned" if model.pretrained else "trained from scratch"
    if eps := model.settings.adversarial:
        verb += f" against PGD at {spell_eps(eps, 'linf')}"
    card = ModelCard(
        format_version=FORMAT_VERSION if network.processor else 1,
        kind="network",
        architecture=model.name,
        settings=backbone.config.to_dict() if model.name.startswith("hf:") else {},
        input_size=network.input_size,
        mean=tuple(network.mean.flatten().tolist()),
        std=tuple(network.std.flatten().tolist()),
        processor=network.processor,
        classes=data.classes,
        training=(
            f"{verb} on {len(data):,} images at {network.input_size[0]}×{network.input_size[1]} "
            f"for {schedule.epochs:.3g} epoch{'' if schedule.epochs == 1 else 's'} "
            f"(batch {schedule.batch}, rate {schedule.lr:g})"
        ),
    )
    return card, {k: v.cpu().contiguous().numpy() for k, v in backbone.state_dict().items()}


def trainable_network(model: NamedNetwork, classes: int, study_size: Size) -> Network:
    """The network with a new head, at the study's size if it can run at that, else at its own."""
    asked = model.architecture(classes)
    causes = []
    for size in (asked.size or study_size, None):
        try:
            with private_global_state(model.settings.seed):
                network = replace(asked, size=size).build()
            with torch.no_grad():
                network(torch.zeros(1, 3, *study_size))
        except InputError:
            raise
        except (RuntimeError, ValueError, AssertionError) as error:
            causes.append(describe(error))
        else:
            if asked.size and causes:
                raise InputError(
                    f"{model.name} cannot run at this size ({causes[0]}). Give it another with "
                    ":size=, or leave that out."
                )
            return network
    raise InputError(f"{model.name} cannot run ({causes[-1]}). Choose another network.")


def _schedule(network: Network, model: NamedNetwork, data: ImageSet) -> TrainingPlan:
    assert data.size is not None
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(torch.zeros(1, 3, *data.size))
    affordable = _DEFAULT_WORK / counter.get_total_flops() / len(data)
    epochs = model.settings.epochs or min(affordable, _MOST_DEFAULT_EPOCHS)
    batch = int(np.clip(epochs * len(data) / _FEWEST_STEPS, 16, 128))
    # Without batch norm, a high rate wipes out pretrained features or diverges.
    normalised = any(isinstance(module, nn.BatchNorm2d) for module in network.modules())
    rate = model.method.rate if normalised else 1e-4 if model.pretrained else 3e-4
    return TrainingPlan(epochs, model.settings.batch or batch, model.settings.lr or rate)


class _Training:
    def __init__(
        self, network: Network, model: NamedNetwork, data: ImageSet, schedule: TrainingPlan
    ) -> None:
        self.network, self.data, self.schedule = network, data, schedule
        self.settings, self.smoothing = model.settings, model.method.label_smoothing
        self.device = network.mean.device
        self.optimisers = model.method.optimisers(network)
        self.chunker = Chunker(schedule.batch)
        # Near-equal batches, since batch norm cannot train on a last batch of one image.
        self.epoch_steps = max(len(data) // schedule.batch, 1)
        self.steps = math.ceil(schedule.epochs * self.epoch_steps)

    def run(self, checkpoint: Path, advance: Advance) -> None:
        self.network.train()
        self.network.layout = torch.channels_last
        self.network.to(memory_format=torch.channels_last)
        step = self._resume(checkpoint)
        advance(step / self.steps)
        pixels = _decoded(self.data, checkpoint.parent)
        while step < self.steps:
            with private_global_state(self.settings.seed + step):
                shuffler = np.random.RandomState((self.settings.seed + step) % 2**32)
                order = shuffler.permutation(len(self.data))
                for rows in np.array_split(order, self.epoch_steps)[: self.steps - step]:
                    self._step(pixels[rows], self.data.labels[rows], step)
                    step += 1
                    advance(1 / self.steps)
            if step < self.steps:
                self._save(checkpoint, step)

    def _step(self, pixels: NDArray[np.uint8], labels: NDArray[np.int64], step: int) -> None:
        images = _augment(to_images(pixels), self.settings).to(self.device)
        classes, done = torch.from_numpy(labels).to(self.device), (step + 0.5) / self.steps

        def accumulate(rows: slice) -> None:
            inputs = images[rows]
            if eps := self.settings.adversarial:
                # At its full size from the start, an attack can keep a network from learning.
                eps *= min(done / _WARM_UP, 1)
                steps = self.settings.attack_steps or USUAL_STEPS
                inputs = attacked(self.network, inputs, classes[rows], eps, steps)
            logits = self.network(inputs)
            loss = F.cross_entropy(
                logits, classes[rows], reduction="sum", label_smoothing=self.smoothing
            )
            (loss / len(images)).backward()

        size = 0
        # A pass that ran out of memory has left a part of its gradients, so the step starts again.
        while size != self.chunker.size:
            size = self.chunker.size
            self.network.zero_grad()
            list(self.chunker.map(accumulate, len(images)))
        rate = self.schedule.lr * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()

    def _save(self, checkpoint: Path, step: int) -> None:
        content = io.BytesIO()
        moments = [optimiser.state_dict() for optimiser in self.optimisers]
        torch.save((step, self.network.state_dict(), *moments), content)
        write_atomically(checkpoint, content.getvalue())

    def _resume(self, checkpoint: Path) -> int:
        if not checkpoint.exists():
            return 0
        step, weights, *moments = torch.load(checkpoint, self.device, weights_only=True)
        self.network.load_state_dict(weights)
        for optimiser, state in zip(self.optimisers, moments, strict=True):
            optimiser.load_state_dict(state)
        return int(step)


def _decoded(data: ImageSet, folder: Path) -> NDArray[np.uint8]:
    """All pixels, decoded once into a nameless file, so that memory need not hold them."""
    assert data.size is not None
    with tempfile.TemporaryFile(dir=folder) as file:
        for batch in data.batches(_DECODED_AT_ONCE):
            file.write(batch.read().tobytes())
        file.flush()
        return np.memmap(file, np.uint8, "r", shape=(len(data), *data.size, 3))


def _augment(images: Tensor, settings: NetworkSettings) -> Tensor:
    """Shift by up to a sixteenth. Flips are optional, since they change digits and signs."""
    count, _, height, width = images.shape
    reach = min(height, width) // 16
    padded = F.pad(images, (reach,) * 4, mode="replicate")
    corners = torch.randint(2 * reach + 1, (count, 2)).tolist()
    shifted = torch.stack(
        [padded[i, :, y : y + height, x : x + width] for i, (y, x) in enumerate(corners)]
    )
    if settings.flip:
        shifted = shifted.flip(3).where(torch.rand(count, 1, 1, 1) < 0.5, shifted)
    if settings.noise:
        sizes = settings.noise * torch.rand(count, 1, 1, 1)
        shifted = (shifted + sizes * (2 * torch.rand_like(shifted) - 1)).clamp_(0, 1)
    return shifted
