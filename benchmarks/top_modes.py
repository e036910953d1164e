"""Time and memory of `top_modes` on a CNN with ten classes, beside curvlinops with scipy's `eigsh`.

    python benchmarks/top_modes.py DIGITS.csv [--images 20000]

DIGITS.csv is shift/digits/source.csv, whose digits are shifted and noised to make more. It needs curvlinops.
Errors are against a tighter run in float64, which is itself checked against the dense kernel of 200 images.
"""

import argparse
import copy
import resource
import time
from pathlib import Path

import torch
from adaptation.cases import SmallCNN, digits
from curvlinops import GGNLinearOperator
from scipy.sparse.linalg import eigsh
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

MODES, BATCH_ROWS, TOLERANCES, ENOUGH = 20, 250, (1e-2, 1e-3, 1e-4), 1e-6


def by_curvlinops(net: nn.Module, x: Tensor, tolerance: float) -> Tensor:
    batches = [(part, part.new_zeros(len(part), 10)) for part in x.split(BATCH_ROWS)]
    operator = GGNLinearOperator(
        net, nn.MSELoss(reduction="sum"), [*net.parameters()], batches, check_deterministic=False
    )
    values = eigsh(operator.to_scipy(), MODES, tol=tolerance, return_eigenvectors=False)
    return torch.from_numpy(values).double().sort(descending=True).values / 2


def error(found: Tensor, expected: Tensor) -> float:
    return float((found / expected - 1).abs().max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("digits", type=Path)
    parser.add_argument("--images", type=int, default=20_000)
    given = parser.parse_args()
    torch.manual_seed(0)
    net, (source, _) = SmallCNN().eval(), digits(given.digits)
    copies = [
        source.roll((number % 3 - 1, number // 3 % 3 - 1), (2, 3)) for number in range(given.images // len(source) + 1)
    ]
    x = torch.cat(copies)[: given.images] + 0.1 * torch.randn(given.images, 1, 16, 16)

    began = time.perf_counter()
    ours = es.top_modes(net, DataLoader(TensorDataset(x), BATCH_ROWS), MODES).eigenvalues
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    wide, dense = copy.deepcopy(net).double(), torch.linalg.eigvalsh(es.tangent_kernel(net, x[:200])).flip(0)[:MODES]
    print(f"Against the dense kernel: {error(es.top_modes(net, x[:200], MODES).eigenvalues, dense):.0e}")
    exact = es.top_modes(wide, x, MODES, tolerance=1e-5).eigenvalues
    lines = [["`top_modes`", f"{seconds:.0f}", f"{error(ours, exact):.0e}"]]
    for module, inputs in ((net, x), (wide, x.double())):
        for tolerance in TOLERANCES:
            began = time.perf_counter()
            missed = error(by_curvlinops(module, inputs, tolerance), exact)
            lines.append(
                [
                    f"curvlinops, {inputs.dtype}, tol={tolerance:g}",
                    f"{time.perf_counter() - began:.0f}",
                    f"{missed:.0e}",
                ]
            )
            if missed <= ENOUGH or missed < tolerance**2 / 100:  # or a tighter tolerance would gain nothing on rounding
                break
        if missed <= ENOUGH:
            break
    print(f"{torch.get_num_threads()} threads; the peak after top_modes was {peak / 1e9:.1f} GB")
    print(markdown_table(["", "Seconds", "Largest relative error"], lines))


if __name__ == "__main__":
    main()
