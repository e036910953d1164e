"""Small trained networks, and rows from where they were trained or from elsewhere."""

import pytest
import torch
from torch import nn

from kernel_cases import mlp

TASKS = [("mse", 1), ("mse", 2), ("cross_entropy", 3), ("binary_cross_entropy", 1), ("binary_cross_entropy", 2)]
CRITERIA = {"mse": nn.MSELoss(), "cross_entropy": nn.CrossEntropyLoss(), "binary_cross_entropy": nn.BCEWithLogitsLoss()}
each_task = pytest.mark.parametrize(("loss", "outputs"), TASKS)


def draw(rows, loss, outputs, shift=0.0):
    x = torch.randn(rows, 4)
    signal = (
        x[:, :outputs]
        + shift * (1 + x[:, 3:]) * torch.tensor([1.0, -1, 0])[:outputs]
        + 0.2 * torch.randn(rows, outputs)
    )
    return x, {"mse": signal, "cross_entropy": signal.argmax(1), "binary_cross_entropy": (signal > 0).float()}[loss]


def trained(loss, outputs, width=6):
    net, train = mlp(outputs, width=width), draw(200, loss, outputs)
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        CRITERIA[loss](net(train[0]), train[1]).backward()
        optimizer.step()
    return net, train
