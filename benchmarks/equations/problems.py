"""Differential equations with known solutions. Each is written once, in terms of a solution's derivatives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

VISCOSITY, DIFFUSIVITY = 0.01 / math.pi, 0.3


class Solution(nn.Module):
    def __init__(self, widths: tuple[int, ...], unknown: bool) -> None:
        super().__init__()
        layers = [each for pair in pairwise((*widths, 1)) for each in (nn.Linear(*pair), nn.Tanh())]
        self.layers, self.coefficient = nn.Sequential(*layers[:-1]), nn.Parameter(torch.ones(()), unknown)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)[..., 0]


@dataclass(frozen=True)
class Problem:
    """On a box. Where there is time, it is the last input, and has no second derivative and no far edge."""

    exact: Callable[[Tensor], Tensor]
    equation: Callable[..., Tensor]  # of the points, the values, the gradients, the Laplacian and the coefficient
    widths: tuple[int, ...]
    inside: int
    edge: int
    has_time: bool = False
    coefficient: float | None = None  # one to be found, with the help of 60 values inside
    left: float = 0.0  # where the first input starts; all else runs from 0 to 1

    @property
    def spaces(self) -> int:
        return self.widths[0] - self.has_time

    def points(self) -> Tensor:
        return self._in_the_box(torch.rand(self.inside, self.widths[0], dtype=torch.float64))

    def _in_the_box(self, unit: Tensor) -> Tensor:
        return torch.cat([self.left + (1 - self.left) * unit[:, :1], unit[:, 1:]], dim=1)

    def known_points(self) -> Tensor:
        """Those at which the solution is given: on the edge, and inside too where a coefficient is unknown."""
        unit = torch.rand(self.edge + 60 * bool(self.coefficient), self.widths[0], dtype=torch.float64)
        faces = torch.arange(self.edge) % (2 * self.widths[0] - self.has_time)
        unit[torch.arange(self.edge), faces // 2] = (faces % 2).double()
        return self._in_the_box(unit)

    def draw(self, seed: int) -> tuple[Solution, Tensor, Tensor]:
        """A network, the points for the equation, and those at which the solution is given."""
        torch.manual_seed(seed)
        return Solution(self.widths, self.coefficient is not None).double(), self.points(), self.known_points()

    def error_of(self, net: Solution) -> Callable[[], float]:
        """The relative L2 error on new points, or that of the coefficient where it is larger."""
        generator = torch.Generator().manual_seed(1)
        x = self._in_the_box(torch.rand(20_000, self.widths[0], dtype=torch.float64, generator=generator))
        exact = self.exact(x)

        @torch.no_grad()
        def error() -> float:
            of_coefficient = abs(float(net.coefficient) / self.coefficient - 1) if self.coefficient else 0.0
            return max(float(torch.dist(net(x), exact) / exact.norm()), of_coefficient)

        return error


def sines(x: Tensor) -> Tensor:
    return (math.pi * x).sin().prod(-1)


def cosines(x: Tensor) -> Tensor:
    return (math.pi * x).cos().sum(-1)


def cooling(x: Tensor) -> Tensor:
    waves = [
        (math.pi * k * x[..., 0]).sin() * (-DIFFUSIVITY * (math.pi * k) ** 2 * x[..., 1]).exp() / k for k in (1, 2)
    ]
    return waves[0] + waves[1]


def steepening(x: Tensor) -> Tensor:
    """Burgers' equation from -sin(pi x), by the Cole-Hopf transform and Gauss-Hermite quadrature."""
    nodes, weights = map(torch.from_numpy, np.polynomial.hermite.hermgauss(200))
    origins = math.pi * (x[:, :1] - (4 * VISCOSITY * x[:, 1:]).sqrt() * nodes)
    shares = (weights.log() - origins.cos() / (2 * math.pi * VISCOSITY)).softmax(1)
    return -(shares * origins.sin()).sum(1)


def heat(x: Tensor, u: Tensor, gradient: Tensor, laplacian: Tensor, diffusivity: Tensor | float) -> Tensor:
    return gradient[..., 1] - diffusivity * laplacian


def burgers(x: Tensor, u: Tensor, gradient: Tensor, laplacian: Tensor, _: Tensor) -> Tensor:
    return gradient[..., 1] + u * gradient[..., 0] - VISCOSITY * laplacian


PROBLEMS = {
    "Poisson, 2-D": Problem(sines, lambda x, u, g, lap, _: lap + 2 * math.pi**2 * sines(x), (2, 32, 32), 900, 180),
    "Poisson, 5-D": Problem(cosines, lambda x, u, g, lap, _: lap + math.pi**2 * cosines(x), (5, 64), 1500, 500),
    "heat": Problem(cooling, lambda *given: heat(*given[:4], DIFFUSIVITY), (2, 64), 900, 180, has_time=True),
    "Burgers": Problem(steepening, burgers, (2, 20, 20, 20), 2000, 300, has_time=True, left=-1.0),
    "heat, unknown diffusivity": Problem(cooling, heat, (2, 24, 24), 900, 180, has_time=True, coefficient=DIFFUSIVITY),
}
