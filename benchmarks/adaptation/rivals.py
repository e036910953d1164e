"""Other ways to move a trained network with a few labels. Cross-validation on those labels tunes each of them.

A rival yields, for each of its settings, a function from inputs to logits. All but the first get a temperature too.
"""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
from cases import Case, Rows
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

Predict = Callable[..., Tensor]
FOLDS, BATCH_ROWS, LORA_RANK, LORA_FASTER = 4, 16, 8, 10
TEMPERATURES = torch.logspace(-0.5, 1, 31)
PULLS = (100.0, 10.0, 1.0, 0.1, 0.01)


def taken(rows: Rows, chosen: Tensor) -> Rows:
    return tuple(each[chosen] for each in rows[0]), rows[1][chosen]


def minimised(loss: Callable[[], Tensor], weights: list[Tensor]) -> None:
    optimizer = torch.optim.LBFGS(
        [each.requires_grad_() for each in weights], max_iter=60, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        (value := loss()).backward()
        return value.detach()

    optimizer.step(closure)


def temperature_and_bias(case: Case, rows: Rows) -> Iterator[Predict]:
    """Each pulled towards no change."""
    logits = case.net(*rows[0]).detach()

    def fitted(on_scale: float, on_bias: float) -> Predict:
        scale, bias = torch.zeros(()), torch.zeros(logits.shape[1])

        def loss() -> Tensor:
            pull = on_scale * scale.square() + on_bias * bias.square().sum()
            return cross_entropy(scale.exp() * logits + bias, rows[1], reduction="sum") + pull / 2

        minimised(loss, [scale, bias])
        return lambda *x: scale.exp() * case.net(*x) + bias

    return (fitted(on_scale, on_bias) for on_scale in (10.0, 1.0) for on_bias in PULLS[:4])


def refitted_head(case: Case, rows: Rows) -> Iterator[Predict]:
    """A logistic regression on the head's inputs, pulled towards the old head or towards none."""
    body, head = copy.deepcopy(case.net), case.net.head
    body.head = nn.Identity()
    features = body(*rows[0]).detach()
    size, old = features.var(0).sum().sqrt(), head(features).detach()

    def fitted(kept: float, pull: float) -> Predict:
        weight, bias = torch.zeros(head.weight.T.shape), torch.zeros_like(head.bias)

        def loss() -> Tensor:
            penalty = pull / 10 * (weight.square().sum() + bias.square().sum()) / 2
            return cross_entropy(kept * old + features / size @ weight + bias, rows[1], reduction="sum") + penalty

        minimised(loss, [weight, bias])
        return lambda *x: kept * head(seen := body(*x)) + seen / size @ weight + bias

    return (fitted(kept, pull) for kept in (1.0, 0.0) for pull in PULLS)


def trained(case: Case, rows: Rows, *, lora: bool) -> Iterator[Predict]:
    for rate in case.learning_rates:
        torch.manual_seed(0)
        net = with_lora(copy.deepcopy(case.net)) if lora else copy.deepcopy(case.net)
        adapters = [each for name, each in net.named_parameters() if "lora_" in name]
        others = [each for name, each in net.named_parameters() if "lora_" not in name and each.requires_grad]
        optimizer = torch.optim.AdamW(
            [{"params": others}, {"params": adapters, "lr": LORA_FASTER * rate}], rate, fused=True
        )
        yield net
        for epoch in range(1, case.epochs[-1] + 1):
            for x, y in map(partial(taken, rows), torch.randperm(len(rows[1])).split(BATCH_ROWS)):
                optimizer.zero_grad()
                cross_entropy(net(*x), y).backward()
                optimizer.step()
            if epoch in case.epochs:
                yield net


def with_lora(net: nn.Module) -> nn.Module:
    """On every layer but the head, which trains whole."""
    from peft import LoraConfig, inject_adapter_in_model

    layers = [name for name, each in net.named_modules() if isinstance(each, nn.Linear | nn.Conv2d) and name != "head"]
    net = inject_adapter_in_model(LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules=layers), net)
    net.head.requires_grad_()
    return net


RIVALS = {
    "temperature and bias": temperature_and_bias,
    "refitted head": refitted_head,
    "AdamW": partial(trained, lora=False),
    "LoRA": partial(trained, lora=True),
}


def cross_validated(name: str, case: Case, rows: Rows, x_test: tuple[Tensor, ...]) -> Tensor:
    """The test logits under the setting that does best on held-out folds."""
    rival, y, update = RIVALS[name], rows[1], torch.arange(len(rows[1])) % FOLDS
    held_out = [
        torch.stack(
            [predict(*taken(rows, update == k)[0]).detach() for predict in rival(case, taken(rows, update != k))]
        )
        for k in range(FOLDS)
    ]
    labels, temperatures = (
        y[update.argsort(stable=True)],
        [1.0] if rival is temperature_and_bias else TEMPERATURES.tolist(),
    )
    scores = {
        (setting, temperature): float(cross_entropy(logits / temperature, labels))
        for setting, logits in enumerate(torch.cat(held_out, dim=1))
        for temperature in temperatures
    }
    best, temperature = min(scores, key=scores.get)
    predict = next(each for setting, each in enumerate(rival(case, rows)) if setting == best)
    with torch.no_grad():
        return predict(*x_test) / temperature
