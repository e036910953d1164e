"""The paper's formulas as printed: a dense Jacobian, its SVD, and matrices in parameter space."""

import copy

import torch
from torch import nn
from torch.nn import functional

from oracle import dense_jacobian

NOISE = 0.01  # sigma_0^2


def network(outputs=1, width=12, inputs=3):
    layers = nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, outputs)
    return nn.Sequential(*layers).double()


def rows(count, outputs=1, loss="mse"):
    x = 2 * torch.randn(count, 3).double()
    if loss == "cross_entropy":
        return x, torch.randint(outputs, (count,))
    y = torch.randn(count, outputs).double()
    return x, y if loss == "mse" else (y > 0).double()


def weights(net):
    return torch.cat([parameter.detach().flatten() for parameter in net.parameters()])


def residual(net, x, y):
    return (net(x) - y).detach().flatten()


def fisher_and_gradient(net, x, y):
    """Eq. 14, and the gradient of Eq. 3."""
    jacobian = dense_jacobian(net, x)
    return jacobian.T @ jacobian / (len(x) * NOISE), jacobian.T @ residual(net, x, y) / len(x)


def inverse_fisher(net, x, mask=1, cap=torch.inf):
    """Eq. 19, with the appendix's cap."""
    _, singular, vt = torch.linalg.svd(dense_jacobian(net, x), full_matrices=False)
    return vt.T @ torch.diag((len(x) * NOISE / singular**2).clamp(max=cap) * mask) @ vt


def ratios(net, train, trusted):
    """The left side of Eq. 23."""
    u, singular, vt = torch.linalg.svd(dense_jacobian(net, train[0]), full_matrices=False)
    fisher, gradient = fisher_and_gradient(net, *trusted)
    ideal = torch.linalg.pinv(fisher, hermitian=True) @ gradient
    return singular * (vt @ ideal) / (NOISE * u.T @ residual(net, *train))


def gauss_newton_step(net, x, y, loss, damping):
    """From autograd's Hessian of torch's own loss. Returns the step and the eigenvalues of `J^T W J`."""
    function = {
        "mse": lambda outputs: functional.mse_loss(outputs, y, reduction="sum") / 2,
        "cross_entropy": lambda outputs: functional.cross_entropy(outputs, y, reduction="sum"),
        "binary_cross_entropy": lambda outputs: functional.binary_cross_entropy_with_logits(
            outputs, y, reduction="sum"
        ),
    }[loss]
    outputs, jacobian = net(x).detach(), dense_jacobian(net, x)
    hessian = torch.autograd.functional.hessian(function, outputs).reshape(len(jacobian), -1)
    curvature, gradient = jacobian.T @ hessian @ jacobian, jacobian.T @ torch.func.grad(function)(outputs).flatten()
    damped = curvature + damping * curvature.trace() / len(jacobian) * torch.eye(len(curvature)).double()
    return -torch.linalg.pinv(damped, hermitian=True) @ gradient, torch.linalg.eigvalsh(curvature).flip(0)


class Linearised(nn.Module):
    """Eq. 15 on fixed rows, which the input picks by number."""

    def __init__(self, net, x):
        super().__init__()
        self.register_buffer("start", net(x).detach())
        self.register_buffer("jacobian", dense_jacobian(net, x))
        self.change = nn.Linear(self.jacobian.shape[1], 1, bias=False).double()
        nn.init.zeros_(self.change.weight)

    def forward(self, numbers):
        return self.start[numbers] + self.change(self.jacobian[numbers])


class Spy:
    """A filter that keeps what it was shown."""

    def __call__(self, evidence):
        self.evidence = copy.copy(evidence)
        return torch.ones_like(evidence.eigenvalues)
