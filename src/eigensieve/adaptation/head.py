"""A network's head: the Linear layer that gives its outputs."""

from torch import Tensor, nn

from eigensieve.kernel.linearization import Linearization
from eigensieve.kernel.rows import Inputs


def head_names(net: nn.Module, network: Linearization, x: Inputs) -> tuple[str, ...]:
    """Its weight and any bias, as far as they may move and serve no other layer. `network` runs `net`."""
    layers = [module for module in net.modules() if type(module) is nn.Linear]
    seen: list[tuple[nn.Module, Tensor]] = []
    hooks = [layer.register_forward_hook(lambda layer, _, out: seen.append((layer, out.clone()))) for layer in layers]
    try:
        outputs = network.function(x)
    finally:
        for hook in hooks:
            hook.remove()
    width = network.latest_row_shape[-1:].numel()
    heads = [layer for layer, out in seen if out.shape[-1] == width and out.flatten().equal(outputs.flatten())]
    if not heads or sum(layer is heads[-1] for layer, _ in seen) > 1:
        return ()
    holders = [id(tensor) for module in net.modules() for tensor in module.parameters(recurse=False)]
    names = {id(tensor): name for name, tensor in net.named_parameters() if name in network.function.parameters}
    own = [id(each) for each in (heads[-1].weight, heads[-1].bias) if each is not None]
    free = [each in names and holders.count(each) == 1 for each in own]
    return tuple(names[each] for each, is_free in zip(own, free, strict=True) if is_free) if free[0] else ()
