"""Ways to solve a problem. Each makes a function that takes one step, given the share of the time that is spent."""

import math
from collections.abc import Callable
from functools import partial

import torch
from problems import Problem, Solution
from torch import Tensor, nn
from torch.func import functional_call, grad, jvp, vmap

import eigensieve as es

Step = Callable[[float], object]
Blocks = list[tuple[Callable[[Tensor], Tensor], Tensor]]


def by_autograd(problem: Problem, net: Solution, inside: Tensor, given: Tensor) -> Blocks:
    def slopes(values: Tensor, x: Tensor) -> Tensor:
        return torch.autograd.grad(values.sum(), x, create_graph=True)[0]

    def equation(x: Tensor) -> Tensor:
        gradient = slopes(u := net(x := x.detach().requires_grad_()), x)
        laplacian = sum(slopes(gradient[:, axis], x)[:, axis] for axis in range(problem.spaces))
        return problem.equation(x, u, gradient, laplacian, net.coefficient)

    values = problem.exact(given)
    return [(equation, inside), (lambda x: net(x) - values, given)]


def at_one_point(problem: Problem, u: Callable[[Tensor], Tensor], coefficient: Tensor, x: Tensor) -> Tensor:
    """The same residual by torch.func."""
    axes = torch.eye(len(x), dtype=x.dtype)[: problem.spaces]
    gradients, curvatures = vmap(lambda axis: jvp(grad(u), (x,), (axis,)))(axes)
    return problem.equation(x, u(x), gradients[0], (curvatures * axes).sum(), coefficient)


def natural_gradient(problem: Problem, net: Solution, inside: Tensor, given: Tensor, draws: bool = True) -> Step:
    optimizer, blocks = es.NaturalGradient(net, "mse"), by_autograd(problem, net, inside, given)
    if draws:
        blocks[0] = blocks[0][0], problem.points
    if draws and problem.coefficient is None:  # measurements cannot be drawn again
        blocks[1] = lambda x, values: net(x) - values, lambda: (x := problem.known_points(), problem.exact(x))
    return lambda _: optimizer.step(residuals=blocks)


def redrawing(
    solver: Callable[..., Step], problem: Problem, net: Solution, inside: Tensor, *rest: Tensor, **settings: float
) -> Step:
    """The solver with new points at each step."""
    step = solver(problem, net, inside, *rest, **settings)

    def on_new_points(spent: float) -> None:
        inside.copy_(problem.points())
        step(spent)

    return on_new_points


def backward(net: Solution, blocks: Blocks, scale: float = 1.0) -> Tensor:
    net.zero_grad()
    loss = scale * sum(function(x).square().mean() for function, x in blocks)
    loss.backward(inputs=[each for each in net.parameters() if each.requires_grad])
    return loss.detach()


def adam(problem: Problem, net: Solution, inside: Tensor, given: Tensor, lr: float) -> Step:
    optimizer = torch.optim.Adam(net.parameters(), lr, betas=(0.9, 0.99), fused=True)
    closure = partial(backward, net, by_autograd(problem, net, inside, given))

    def step(spent: float) -> None:
        optimizer.param_groups[0]["lr"] = lr * (1 + math.cos(math.pi * spent)) / 2
        optimizer.step(closure)

    return step


def lbfgs(problem: Problem, net: Solution, inside: Tensor, given: Tensor, history: int) -> Step:
    weights, exact = (
        [each for each in net.parameters() if each.requires_grad],
        {"tolerance_grad": 0, "tolerance_change": 0},
    )
    optimizer = torch.optim.LBFGS(weights, history_size=history, line_search_fn="strong_wolfe", **exact)
    # torch skips a curvature pair below a fixed 1e-10, which a loss this small would always be unless scaled.
    return lambda _: optimizer.step(partial(backward, net, by_autograd(problem, net, inside, given), 1e6))


def plain_loop(problem: Problem, net: Solution, inside: Tensor, given: Tensor, factor: float) -> Step:
    """Levenberg-Marquardt on the smaller side, by Cholesky's method. The damping moves by `factor`."""
    weights = {name: each.detach() for name, each in net.named_parameters() if each.requires_grad}
    blocks, damping = by_autograd(problem, net, inside, given), 1e-2

    def equation(weights: dict[str, Tensor], x: Tensor) -> Tensor:
        coefficient = weights.get("coefficient", net.coefficient)
        return at_one_point(problem, partial(functional_call, net, weights), coefficient, x)

    def residuals() -> Tensor:
        return torch.cat([function(x).detach() / len(x) ** 0.5 for function, x in blocks])

    def rows(function: Callable[..., Tensor], x: Tensor) -> Tensor:
        gradients = vmap(grad(function), (None, 0))(weights, x)
        return torch.cat([each.reshape(len(x), -1) for each in gradients.values()], dim=1) / len(x) ** 0.5

    def move(change: Tensor) -> None:
        for each, part in zip(weights.values(), change.split([each.numel() for each in weights.values()]), strict=True):
            each.add_(part.view_as(each))

    def step(_: float) -> None:
        nonlocal damping
        jacobian, r = torch.cat([rows(equation, inside), rows(partial(functional_call, net), given)]), residuals()
        is_wide = len(jacobian) < jacobian.shape[1]
        matrix = jacobian @ jacobian.T if is_wide else jacobian.T @ jacobian
        for _ in range(20):
            lower, failed = torch.linalg.cholesky_ex(matrix + damping * torch.eye(len(matrix), dtype=matrix.dtype))
            if not failed:
                solved = torch.cholesky_solve((r if is_wide else r @ jacobian)[:, None], lower)[:, 0]
                move(change := -(solved @ jacobian if is_wide else solved))
                if residuals().norm() < r.norm():
                    damping /= factor
                    return
                move(-change)
            damping *= factor

    return step


class AsRegression(nn.Module):
    """All residuals as one model's outputs. A row is a point, its known value, and a weight for each kind."""

    def __init__(self, problem: Problem, net: Solution) -> None:
        super().__init__()
        self.problem, self.net = problem, net

    def forward(self, rows: Tensor) -> Tensor:
        x, (value, inside, given) = rows[:, :-3], rows[:, -3:].T
        equation = vmap(partial(at_one_point, self.problem, self.net, self.net.coefficient))(x)
        return (inside * equation + given * (self.net(x) - value))[:, None]


def packaged(problem: Problem, net: Solution, inside: Tensor, given: Tensor, factor: float) -> Step:
    from torch_levenberg_marquardt import damping, training

    x, is_inside = torch.cat([inside, given]), (torch.arange(len(inside) + len(given)) < len(inside)).double()
    weights = [(share * len(x) / share.sum()).sqrt() for share in (is_inside, 1 - is_inside)]
    rows = torch.cat([x, torch.stack([problem.exact(x), *weights], dim=1)], dim=1)
    rule = damping.StandardDampingStrategy(dec_factor=1 / factor, inc_factor=factor, min_value=1e-16)
    module = training.LevenbergMarquardtModule(AsRegression(problem, net), damping_strategy=rule, solve_method="solve")
    return lambda _: module.training_step(rows, torch.zeros_like(x[:, :1]))


OURS = "NaturalGradient"
SOLVERS = {
    OURS: [partial(natural_gradient)],
    "Adam": [partial(adam, lr=2e-2), *(partial(redrawing, adam, lr=lr) for lr in (3e-3, 2e-2))],
    "L-BFGS": [partial(lbfgs, history=history) for history in (30, 100)],
    "torch-levenberg-marquardt": [partial(packaged, factor=factor) for factor in (2, 4, 10)],
    "plain loop": [
        *(partial(plain_loop, factor=factor) for factor in (2, 4, 10)),
        partial(redrawing, plain_loop, factor=2),
    ],
}
