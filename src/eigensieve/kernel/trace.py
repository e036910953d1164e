"""One forward pass and one backward pass per output, turned into blocks for the parameters that the rules cover."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import contains

import torch
from torch import Tensor
from torch.autograd.graph import Node

from eigensieve.kernel.block import Block
from eigensieve.kernel.function import RowFunction
from eigensieve.kernel.layout import Layout, possible_layouts
from eigensieve.kernel.recorder import Recorded, Recorder, graph_of
from eigensieve.kernel.rows import Inputs, take_rows
from eigensieve.kernel.rules.call import Keeper, Weight, dense_keeper
from eigensieve.kernel.rules.linear import LinearBlock

_SAMPLE_ROWS = 7


@dataclass(frozen=True)
class Traced:
    outputs: Tensor
    blocks: list[Block]
    uncovered: list[str]


def trace(function: RowFunction, x: Inputs) -> Traced:
    live = function.live_parameters()
    outputs, graph, calls = _recorded(function, x, live)
    layouts = _layouts_by_sample(function, x, calls, len(outputs)) or _layouts(outputs, calls)

    used_otherwise = {id(node.variable) for node in graph if hasattr(node, "variable")}
    uses: dict[str, list[Recorded]] = {}
    uncovered = []
    for name, tensor in live.items():
        own = [call for call in calls if name in (call.weight, call.bias)]
        forms = {call.form if name == call.weight else None for call in own}
        if id(tensor) in used_otherwise or len(forms) > 1 or any(call not in layouts for call in own):
            uncovered.append(name)
        elif own:
            uses[name] = own

    keepers = {name: _keeper(name, live[name].shape, own, layouts, outputs.shape[1]) for name, own in uses.items()}
    kept = _backward_passes(outputs, uses, keepers, layouts)
    blocks = {name: keeper.block(kept[name]) for name, keeper in keepers.items()}
    return Traced(outputs.detach(), _with_biases_joined(blocks, uses), uncovered)


def _recorded(
    function: RowFunction, x: Inputs, live: Mapping[str, Tensor]
) -> tuple[Tensor, Collection[Node], list[Recorded]]:
    """The outputs, their graph, and the calls that they depend on."""
    with Recorder(live) as recorder:
        outputs = function(x, live)
    graph = graph_of(outputs)
    return outputs, graph, [call for call in recorder.calls if call.output.node in graph]


def _layouts_by_sample(
    function: RowFunction, x: Inputs, calls: Sequence[Recorded], rows: int
) -> dict[Recorded, Layout] | None:
    """The layouts that a few rows show, if they suit the whole batch. That spares it a backward pass."""
    options = [possible_layouts(call.positions, rows) for call in calls]
    if rows < 4 * _SAMPLE_ROWS or all(len(each) <= 1 for each in options):
        return None
    outputs, _, twins = _recorded(function, take_rows(x, slice(_SAMPLE_ROWS)), function.live_parameters())
    shown = _layouts(outputs, twins)
    if [(twin.weight, twin.bias) for twin in shown] != [(call.weight, call.bias) for call in calls]:
        return None
    layouts = [Layout(each.before, rows) for each in shown.values()]
    return dict(zip(calls, layouts, strict=True)) if all(map(contains, options, layouts)) else None


def _layouts(outputs: Tensor, calls: Sequence[Recorded]) -> dict[Recorded, Layout]:
    """Where shapes leave a choice, a backward pass from half of the rows shows which positions are theirs."""
    options = {call: possible_layouts(call.positions, len(outputs)) for call in calls}
    if unsure := [call for call in calls if len(options[call]) > 1]:
        silent = torch.randperm(len(outputs), generator=torch.Generator().manual_seed(0))[: len(outputs) // 2]
        cotangent = torch.linspace(1, 2, outputs.shape[1]).to(outputs).repeat(len(outputs), 1)
        cotangent[silent] = 0
        for call, gradient in _gradients(outputs, cotangent, unsure).items():
            moved = gradient.abs().sum(-1, keepdim=True)
            options[call] = [layout for layout in options[call] if not layout.by_row(moved)[silent].any()]
    return {call: each[0] for call, each in options.items() if each}


def _keeper(
    name: str, shape: torch.Size, calls: Sequence[Recorded], layouts: Mapping[Recorded, Layout], outputs: int
) -> Keeper:
    if name == calls[0].bias:
        return dense_keeper(name, shape, lambda gradients: gradients.sum(1) if gradients.shape[1] > 1 else gradients)
    inputs = [layouts[call].by_row(call.inputs) for call in calls if call.inputs is not None]
    return calls[0].form(Weight(name, shape, _joined(inputs), outputs))


def _backward_passes(
    outputs: Tensor,
    uses: Mapping[str, Sequence[Recorded]],
    keepers: Mapping[str, Keeper],
    layouts: Mapping[Recorded, Layout],
) -> dict[str, Tensor]:
    """Rows are independent, so one pass gives an output's gradients for all of them."""
    calls = list(dict.fromkeys(call for own in uses.values() for call in own))
    kept: dict[str, list[Tensor]] = {name: [] for name in uses}
    for number, unit in enumerate(torch.eye(outputs.shape[1]).to(outputs) if calls else (), 1):
        # The last pass frees the activations as it goes, and its gradients take their room.
        gradients = _gradients(outputs, unit.expand_as(outputs), calls, is_last=number == outputs.shape[1])
        gradients = {call: layouts[call].by_row(gradient) for call, gradient in gradients.items()}
        for name, own in uses.items():
            kept[name].append(keepers[name].keep(_joined([gradients[call] for call in own])).unsqueeze(1))
    return {name: _joined(kept.pop(name)) for name in uses}


def _gradients(
    outputs: Tensor, cotangent: Tensor, calls: Sequence[Recorded], *, is_last: bool = False
) -> dict[Recorded, Tensor]:
    gradients = torch.autograd.grad(outputs, [call.output for call in calls], cotangent, retain_graph=not is_last)
    return {call: call.by_position(gradient) for call, gradient in zip(calls, gradients, strict=True)}


def _joined(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim=1)


def _with_biases_joined(blocks: dict[str, Block], uses: Mapping[str, Sequence[Recorded]]) -> list[Block]:
    for name, block in list(blocks.items()):
        bias = uses[name][0].bias
        if isinstance(block, LinearBlock) and block.inputs.shape[1] == 1 and bias and uses.get(bias) == uses[name]:
            blocks[name] = replace(block, bias=bias)
            del blocks[bias]
    return list(blocks.values())
