"""Each library's way to the (rows * outputs, rows * outputs) tangent kernel, output fastest."""

import torch
from torch import Tensor, nn
from torch.func import functional_call, jacrev, vmap


def eigensieve(net: nn.Module, x: Tensor) -> Tensor:
    import eigensieve as es

    return es.tangent_kernel(net, x, dtype=x.dtype)


def asdl_hadamard(net: nn.Module, x: Tensor) -> Tensor:
    from asdl.kernel import empirical_class_wise_hadamard_ntk

    return _square(torch.diag_embed(empirical_class_wise_hadamard_ntk(net, x)).transpose(1, 2))


def asdl_direct(net: nn.Module, x: Tensor) -> Tensor:
    from asdl.kernel import empirical_class_wise_direct_ntk

    return _square(torch.diag_embed(empirical_class_wise_direct_ntk(net, x)).transpose(1, 2))


def nngeometry(net: nn.Module, x: Tensor) -> Tensor:
    from nngeometry.backend import TorchHooksJacobianBackend
    from nngeometry.object import FMatDense

    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x), batch_size=len(x))
    return _square(FMatDense(TorchHooksJacobianBackend(net), examples=loader).to_torch().permute(1, 0, 3, 2))


def vivit(net: nn.Module, x: Tensor) -> Tensor:
    from backpack import backpack, extend
    from vivit.extensions.secondorder.vivit import ViViTGGNExact

    outputs = extend(net)(x)
    loss = extend(nn.MSELoss(reduction="sum"))(outputs, torch.zeros_like(outputs))
    with backpack(extension := ViViTGGNExact()):
        loss.backward()
    total = None
    for parameter in net.parameters():
        share = getattr(parameter, extension.savefield)["gram_mat"]()
        total = share if total is None else total.add_(share)
        delattr(parameter, extension.savefield)
    return _square(total.permute(1, 0, 3, 2)) / 2  # the loss's Hessian is 2


def torch_func(net: nn.Module, x: Tensor) -> Tensor:
    parameters = {name: tensor.detach() for name, tensor in net.named_parameters()}
    jacobians = vmap(jacrev(lambda weights, row: functional_call(net, weights, row[None])[0]), (None, 0))(parameters, x)
    matrices = [each.flatten(0, 1).flatten(1) for each in jacobians.values()]
    return sum(matrix @ matrix.T for matrix in matrices)


def _square(kernel: Tensor) -> Tensor:
    return kernel.reshape(kernel.shape[:2].numel(), -1)


METHODS = {
    "eigensieve": eigensieve,
    "ASDL, Hadamard": asdl_hadamard,
    "ASDL, direct": asdl_direct,
    "NNGeometry": nngeometry,
    "ViViT": vivit,
    "torch.func": torch_func,
}
