import pytest
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import eigensieve as es
from eigensieve.kernel.data import gather
from eigensieve.objective.loss import Loss
from oracle import assert_close


@pytest.mark.parametrize(
    ("name", "reference", "draw"),
    [
        ("mse", functional.mse_loss, lambda: torch.randn(5, 3).double()),
        ("cross_entropy", functional.cross_entropy, lambda: torch.randint(3, (5,))),
        ("cross_entropy", functional.cross_entropy, lambda: torch.randn(5, 3).double().softmax(1)),
        ("binary_cross_entropy", functional.binary_cross_entropy_with_logits, lambda: torch.rand(5, 3).double()),
    ],
)
def test_values_and_derivatives_match_torch(name, reference, draw):
    def total(outputs):
        return reference(outputs, y, reduction="sum")

    objective, outputs, y = Loss.of(name).objective, torch.randn(5, 3).double(), draw()
    targets = objective.targets(y, outputs)
    assert_close(objective.loss(outputs, targets).sum(), total(outputs))
    assert_close(objective.gradient(outputs, targets), torch.func.grad(total)(outputs))
    assert_close(
        torch.block_diag(*objective.hessian(outputs)), torch.autograd.functional.hessian(total, outputs).view(15, 15)
    )


@pytest.mark.parametrize(
    ("name", "y", "message"),
    [
        ("hinge", [0, 1], "Use one of the names"),
        ("mse", [0, 1], "one label per output"),
        ("mse", [[0, torch.nan]] * 2, "NaN"),
        ("cross_entropy", [0, 2], "from 0 to 1"),
        ("cross_entropy", [[1, 1]] * 2, "sum to 1"),
        ("binary_cross_entropy", [[-1, 1]] * 2, "label is -1"),
    ],
)
def test_labels_that_do_not_suit_the_loss_are_explained(name, y, message):
    with pytest.raises(es.InputError, match=message):
        Loss.of(name).objective.targets(torch.tensor(y), torch.zeros(2, 2))


def test_a_shuffling_loader_keeps_rows_with_their_labels():
    x, y = gather(DataLoader(TensorDataset(torch.arange(10.0)[:, None], torch.arange(10)), batch_size=3, shuffle=True))
    assert x.flatten().tolist() == y.tolist()
    assert sorted(y.tolist()) == list(range(10))
