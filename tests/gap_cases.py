"""Fits whose gap is known by other means. Nothing here uses the library."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from oracle import dense_jacobian

LOSSES = {
    "mse": lambda outputs, y: (outputs - y).square().sum(-1),
    "cross_entropy": lambda outputs, y: functional.cross_entropy(outputs, y, reduction="none"),
    "binary_cross_entropy": lambda outputs, y: functional.binary_cross_entropy_with_logits(
        outputs, y, reduction="none"
    ).sum(-1),
}


def approx(expected, **tolerance):
    return pytest.approx(float(expected), **tolerance)


def ridge_weights(x, y, ridge):
    """The minimum of the summed squared error plus `ridge / 2 * |w|^2`, of shape (inputs, outputs)."""
    return torch.linalg.pinv(x.T @ x + ridge / 2 * torch.eye(x.shape[1], dtype=x.dtype), hermitian=True) @ x.T @ y


def linear(weights):
    net = nn.Linear(*weights.shape, bias=False, dtype=torch.float64)
    net.weight.data = weights.T.clone()
    return net


def ridge_fit(rows=40, inputs=4, outputs=1, weight_decay=0.1):
    x = torch.randn(rows, inputs, dtype=torch.float64)
    y = x @ torch.randn(inputs, outputs).double() / inputs**0.5 + torch.randn(rows, outputs).double()
    return linear(ridge_weights(x, y, rows * weight_decay)), x, y


def labels(loss, logits):
    noisy = logits + torch.randn_like(logits)
    return {"mse": noisy, "cross_entropy": noisy.argmax(1), "binary_cross_entropy": (noisy > 0).to(noisy)}[loss]


def minimised(net, x, y, loss, weight_decay):
    optimizer = torch.optim.LBFGS(
        net.parameters(), max_iter=300, tolerance_grad=1e-9, tolerance_change=0, line_search_fn="strong_wolfe"
    )

    def objective():
        optimizer.zero_grad()
        value = LOSSES[loss](net(x), y).mean() + weight_decay / 2 * sum(p.square().sum() for p in net.parameters())
        value.backward()
        return value

    optimizer.step(objective)
    return net


def dense_terms(net, x, y, loss, weight_decay):
    """The Jacobian (rows, C, P), the loss's gradient and Hessian in the outputs, and the Fisher plus its ridge."""
    outputs = net(x).detach()
    jacobian = dense_jacobian(net, x).unflatten(0, outputs.shape)

    def total(outputs):
        return LOSSES[loss](outputs, y).sum()

    gradient = torch.autograd.functional.jacobian(total, outputs)
    hessian = torch.einsum("icid->icd", torch.autograd.functional.hessian(total, outputs))
    fisher = torch.einsum("icp,icd,idq->pq", jacobian, hessian, jacobian)
    return jacobian, gradient, hessian, fisher + len(x) * weight_decay * torch.eye(len(fisher), dtype=torch.float64)
