"""A view that bends the image, and learns how."""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from spillover.attacks.limits import HeldCopies
from spillover.attacks.parts import Probe, Rows, State, View
from spillover.support.geometry import for_scattering
from spillover.support.specs import NonNegative, Positive


@dataclass(frozen=True)
class DeCoWA(View):
    """Thin-plate warps of a 3×3 grid on [−1, 1]², whose centre moves by ξ ~ U(±`reach`).

    Each copy first takes ξ ← ξ − `rate` · ∇L, toward a warp that keeps the class. That makes two
    passes a copy.

    Lin et al., "Boosting Adversarial Transferability across Model Genus by Deformation-Constrained
    Warping".
    """

    copies: HeldCopies = 20
    reach: Positive = 1.0
    rate: NonNegative = 0.01

    @property
    def refreshing(self) -> int:
        return self.copies

    def refresh(self, probe: Probe, state: State) -> None:
        def move() -> Tensor:
            drawn = state.fresh_draws(self.name).uniform(2, low=-self.reach, high=self.reach)
            drawn = drawn.to(state.images).requires_grad_()
            loss = probe.losses(probe.model(warped(state.images, drawn))).sum()
            return drawn.detach() - self.rate * torch.autograd.grad(loss, drawn)[0]

        state.memory[self.name] = torch.stack([move() for _ in range(self.copies)], 1)

    def __call__(self, images: Tensor, rows: Rows) -> Tensor:
        return warped(images, rows.state.memory[self.name][rows.image, rows.copy])


def warped(images: Tensor, moves: Tensor) -> Tensor:
    """`moves` has each image's shift of the grid's centre, across and down."""
    grid, pull = _spline(*images.shape[2:], images.device)
    source = for_scattering(images)
    places = (grid + pull * moves[:, None, None]).to(source.dtype)
    return F.grid_sample(source, places, align_corners=False).to(images.dtype)


@lru_cache(maxsize=8)
def _spline(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each pixel's place, and the share of the centre's move that it follows."""

    def lattice(down: int, across: int) -> Tensor:
        sides = (torch.linspace(-1, 1, count, dtype=torch.float64) for count in (down, across))
        return torch.cartesian_prod(*sides).flip(1)

    def basis(points: Tensor) -> Tensor:
        squares = (points[:, None] - knots).square().sum(2)
        return torch.cat([squares.xlogy(squares), F.pad(points, (1, 0), value=1)], 1)

    knots, pixels = lattice(3, 3), lattice(height, width)
    system = torch.cat([basis(knots), F.pad(basis(knots)[:, 9:].T, (0, 3))])
    pull = basis(pixels) @ torch.linalg.inv(system)[:, 4]
    return pixels.view(height, width, 2).float().to(device), pull.view(height, width, 1).float().to(
        device
    )
