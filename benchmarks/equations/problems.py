"""Differential equations with known solutions. Each is written once, in terms of a solution's derivatives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

VISCOSITY, DIFFUSIVITY = 0.02, 0.3


class Solution(nn.Module):
    def __init__(self, widths: tuple[int, ...], unknown: bool) -> None:
        super().__init__()
        layers = [each for pair in pairwise((*widths, 1)) for each in (nn.Linear(*pair), nn.Tanh())]
        self.layers, self.coefficient = nn.Sequential(*layers[:-1]), nn.Parameter(torch.ones(()), unknown)

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)[..., 0]


@dataclass(frozen=True)
class Problem:
    """On the unit cube. Where there is time, it is the last input, and has no second derivative and no far edge."""

    exact: Callable[[Tensor], Tensor]
    equation: Callable[..., Tensor]  # of the points, the values, the gradients, the Laplacian and the coefficient
    widths: tuple[int, ...]
    inside: int
    edge: int
    has_time: bool = False
    coefficient: float | None = None  # one to be found, with the help of 60 values inside

    @property
    def spaces(self) -> int:
        return self.widths[0] - self.has_time

    def draw(self, seed: int) -> tuple[Solution, Tensor, Tensor]:
        """A network, the points for the equation, and those at which the solution is given."""
        torch.manual_seed(seed)
        net = Solution(self.widths, self.coefficient is not None).double()
        inside, edge = (torch.rand(count, self.widths[0], dtype=torch.float64) for count in (self.inside, self.edge))
        faces = torch.arange(self.edge) % (2 * self.widths[0] - self.has_time)
        edge[torch.arange(self.edge), faces // 2] = (faces % 2).double()
        return net, inside, edge if self.coefficient is None else torch.cat([edge, torch.rand_like(inside[:60])])

    def error_of(self, net: Solution) -> Callable[[], float]:
        """The relative L2 error on new points, or that of the coefficient where it is larger."""
        x = torch.rand(2000, self.widths[0], dtype=torch.float64, generator=torch.Generator().manual_seed(1))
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
    """Burgers' equation from sin(2 pi x) / 2, by the Cole-Hopf transform and Gauss-Hermite quadrature."""
    nodes, weights = map(torch.from_numpy, np.polynomial.hermite.hermgauss(120))
    origins = 2 * math.pi * (x[:, :1] - (4 * VISCOSITY * x[:, 1:]).sqrt() * nodes)
    shares = (weights.log() + origins.cos() / (8 * math.pi * VISCOSITY)).softmax(1)
    return (shares * origins.sin()).sum(1) / 2


def heat(x: Tensor, u: Tensor, gradient: Tensor, laplacian: Tensor, diffusivity: Tensor | float) -> Tensor:
    return gradient[..., 1] - diffusivity * laplacian


def burgers(x: Tensor, u: Tensor, gradient: Tensor, laplacian: Tensor, _: Tensor) -> Tensor:
    return gradient[..., 1] + u * gradient[..., 0] - VISCOSITY * laplacian


PROBLEMS = {
    "Poisson, 2-D": Problem(sines, lambda x, u, g, lap, _: lap + 2 * math.pi**2 * sines(x), (2, 32, 32), 900, 180),
    "Poisson, 5-D": Problem(cosines, lambda x, u, g, lap, _: lap + math.pi**2 * cosines(x), (5, 64), 1500, 500),
    "heat": Problem(cooling, lambda *given: heat(*given[:4], DIFFUSIVITY), (2, 64), 900, 180, has_time=True),
    "Burgers": Problem(steepening, burgers, (2, 20, 20, 20), 1500, 300, has_time=True),
    "heat, unknown diffusivity": Problem(cooling, heat, (2, 24, 24), 900, 180, has_time=True, coefficient=DIFFUSIVITY),
}
