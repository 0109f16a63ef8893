"""Ways to estimate the gradient."""

from dataclasses import dataclass

from torch import Tensor

from spillover.attacks.parts import Estimator, Gradient, State


@dataclass(frozen=True)
class Nesterov(Estimator, name="ni"):
    """The gradient at x + αμm, where momentum is about to carry the image, unclipped.

    Lin et al., "Nesterov Accelerated Gradient and Scale Invariance for Adversarial Attacks".
    """

    def __call__(self, gradient: Gradient, images: Tensor, state: State) -> Tensor:
        return gradient(images + state.pixel_step * state.momentum)
