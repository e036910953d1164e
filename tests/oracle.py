"""The dense float64 Jacobian, one `autograd.grad` call per entry of the output. It shares no code with the library."""

import copy

import torch


def call(net, x):
    return net(**x) if isinstance(x, dict) else net(*x) if isinstance(x, tuple) else net(x)


def single_rows(x):
    def row(tensor, index):
        return tensor[index : index + 1].to(torch.float64 if tensor.is_floating_point() else tensor.dtype).clone()

    if isinstance(x, dict):
        return [dict(zip(x, rows, strict=True)) for rows in single_rows(tuple(x.values()))]
    if isinstance(x, tuple):
        return [tuple(row(tensor, index) for tensor in x) for index in range(len(x[0]))]
    return [row(x, index) for index in range(len(x))]


def dense_jacobian(net, x, readout=lambda output: output):
    """Of shape (rows * outputs, trainable parameters)."""
    net = copy.deepcopy(net).double().eval()
    parameters = [parameter for parameter in net.parameters() if parameter.requires_grad]
    rows = []
    for row in single_rows(x):
        for output in readout(call(net, row)).flatten():
            gradients = torch.autograd.grad(output, parameters, retain_graph=True, materialize_grads=True)
            rows.append(torch.cat([gradient.to_dense().flatten() for gradient in gradients]))
    return torch.stack(rows)


def flat(tangent):
    return torch.cat([direction.flatten() for direction in tangent.values()])


def assert_close(found, expected, tolerance=1e-10):
    """Relative to the largest expected entry."""
    found, expected = torch.as_tensor(found), torch.as_tensor(expected)
    assert found.shape == expected.shape
    assert (found - expected).abs().max() <= tolerance * expected.abs().max()
