"""Records the layer calls of a forward pass, at the level of torch's functions.

Watching functions, not modules, sees through subclasses, tied weights and functional use alike. A recorded call runs
on stand-ins for its parameters, so a parameter that the output still depends on has been used in some other way too.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, Node, get_gradient_edge
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from eigensieve.kernel.rules import RULES
from eigensieve.kernel.rules.call import Form

# Older versions of torch cannot show the calls inside attention, which then takes the general rule.
_REDISPATCH = getattr(torch.overrides, "redispatch_function", None)


@dataclass(frozen=True, eq=False)
class Recorded:
    weight: str | None
    bias: str | None
    form: Form
    inputs: Tensor | None
    by_position: Callable[[Tensor], Tensor]
    positions: torch.Size
    output: GradientEdge  # an edge, unlike the tensor, is not moved by a later in-place operation


class Recorder(TorchFunctionMode):
    def __init__(self, live: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._names = {id(tensor): name for name, tensor in live.items()}
        self.calls: list[Recorded] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward and _REDISPATCH is not None:
            with self:
                return _REDISPATCH(func, types, args, kwargs)
        # Inside torch.func's transforms, a layer's inputs and outputs are not those of the autograd graph.
        is_seen = func in RULES and torch.is_grad_enabled() and not torch._C._are_functorch_transforms_active()
        call = RULES[func](*args, **kwargs) if is_seen else None
        if call is None:
            return func(*args, **kwargs)

        given = [id(each) for each in (*args, *kwargs.values())]
        stand_ins = {
            id(each): each.detach().requires_grad_()
            for each in (call.weight, call.bias)
            if each is not None and id(each) in self._names and given.count(id(each)) == 1
        }
        output = func(
            *(stand_ins.get(id(v), v) for v in args), **{k: stand_ins.get(id(v), v) for k, v in kwargs.items()}
        )
        if not stand_ins:
            return output
        # Changing a view in place would reroute its history around its edge, so take that of its base.
        source = output if output._base is None else output._base
        if source is not output and not (
            source.numel() == output.numel() and source.is_contiguous() and output.is_contiguous()
        ):
            source = output = output.clone()
        shape = output.shape

        def by_position(gradient: Tensor) -> Tensor:
            return call.by_position(gradient.reshape(shape))

        weight, bias = (self._names[id(each)] if id(each) in stand_ins else None for each in (call.weight, call.bias))
        with torch.no_grad():
            inputs, positions = None if weight is None else call.inputs(), call.by_position(output).shape[:-1]
        self.calls.append(Recorded(weight, bias, call.form, inputs, by_position, positions, get_gradient_edge(source)))
        return output


def graph_of(outputs: Tensor) -> Collection[Node]:
    """Every node of the autograd graph that `outputs` depends on, in the same order each time."""
    pending = [get_gradient_edge(outputs).node] if outputs.requires_grad else []
    seen = dict.fromkeys(pending)
    while pending:
        for node, _ in pending.pop().next_functions:
            if node is not None and node not in seen:
                seen[node] = None
                pending.append(node)
    return seen
