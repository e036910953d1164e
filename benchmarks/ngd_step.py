"""Time one `Agreement` step on the paper's network against the literal method, with two SVDs of dense Jacobians."""

import copy
import time
from functools import partial
from statistics import median

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import eigensieve as es
from eigensieve import filters
from eigensieve.papers.ngd_training import Rows, live_network

ROWS, FEATURES, WIDTH, LR, REPEATS = 512, 8, 4096, 0.01, 3
FLOOR = ROWS * 0.01 / 1e3  # the paper's cap on the inverse Fisher


def modes(net: nn.Module, x: Tensor, y: Tensor, tall: bool) -> tuple[Tensor, Tensor]:
    """`V^T`, and the capped natural gradient's coefficient along each of its rows."""
    weights = {name: tensor.detach() for name, tensor in net.named_parameters()}
    gradients = vmap(grad(lambda weights, row: functional_call(net, weights, row)[0]), in_dims=(None, 0))(weights, x)
    jacobian = torch.cat([each.flatten(1) for each in gradients.values()], dim=1)
    left, singular, right = torch.linalg.svd(jacobian.T if tall else jacobian, full_matrices=False)
    ut, vt = (right, left.T) if tall else (left.T, right)
    return vt, singular / singular.square().clamp(min=FLOOR) * (ut @ (net(x) - y).detach()[:, 0])


def literal_step(net: nn.Module, train: Rows, trusted: Rows, tall: bool) -> None:
    (basis, own), (trusted_basis, theirs) = modes(net, *train, tall), modes(net, *trusted, tall)
    kept = basis @ (theirs @ trusted_basis) / own >= 0.5
    vector_to_parameters(weights_of(net) - LR * (own * kept) @ basis, net.parameters())


def weights_of(net: nn.Module) -> Tensor:
    return parameters_to_vector(net.parameters()).detach()


def our_step(net: nn.Module, train: Rows, trusted: Rows) -> None:
    es.NaturalGradient(net, "mse", LR, filters.Agreement() * filters.Floor(FLOOR), damping=0).step(*train, trusted)


STEPS = {
    "eigensieve": our_step,
    "literal, SVD of J": partial(literal_step, tall=False),
    "literal, SVD of J^T": partial(literal_step, tall=True),  # LAPACK is quicker on the tall matrix
}


def main() -> None:
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(2, ROWS, FEATURES, generator=generator, dtype=torch.float64)
    train, trusted = ((x, (x[:, :1] > cut).double()) for x, cut in zip(inputs, (1.0, 0.5), strict=True))
    start = live_network(train[0], WIDTH, generator)[0]
    seconds, changes = {name: [] for name in STEPS}, {}
    for _ in range(1 + REPEATS):
        for name, step in STEPS.items():
            net, began = copy.deepcopy(start), time.perf_counter()
            step(net, train, trusted)
            seconds[name].append(time.perf_counter() - began)
            changes[name] = weights_of(net) - weights_of(start)
    print(f"{len(weights_of(start)):,} parameters, {torch.get_num_threads()} threads, median of {REPEATS}")
    medians, ours = {name: median(times[1:]) for name, times in seconds.items()}, changes["eigensieve"]
    for name, taken in medians.items():
        apart = torch.dist(changes[name], ours) / ours.norm()
        print(f"{name}: {taken:.3f} s, {taken / medians['eigensieve']:.1f} times ours; steps differ by {apart:.0e}")


if __name__ == "__main__":
    main()
