"""Time the tangent kernel beside its peers, in float64, checking every answer. Each runs in a process of its own.

pip install --no-deps --target PEERS --requirement benchmarks/kernel-peers.txt
python benchmarks/kernel.py PEERS
"""

import argparse
import copy
import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise

import torch
from kernel_peers import METHODS
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

SECONDS_PER_METHOD = 1.5


class MeanOverTokens(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


def perceptron(*sizes: int) -> nn.Module:
    return nn.Sequential(*(part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())))[:-1]


def convolutional() -> nn.Module:
    stages = [part for pair in ((1, 8), (8, 16)) for part in (nn.Conv2d(*pair, 3), nn.ReLU(), nn.MaxPool2d(2))]
    return nn.Sequential(*stages, nn.Flatten(), *perceptron(400, 64, 10))


def transformer() -> nn.Module:
    layers = [nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True) for _ in range(2)]
    return nn.Sequential(*layers, MeanOverTokens(), nn.Linear(128, 1))


CASES = {
    "a": (lambda: perceptron(8, 256, 2, 4096, 1), (512, 8)),
    "b": (lambda: perceptron(64, 1024, 1024, 1), (1024, 64)),
    "c": (convolutional, (128, 1, 28, 28)),
    "d": (transformer, (256, 16, 128)),
}


def relative_error(kernel: Tensor, net: nn.Module, x: Tensor) -> float:
    """Of `K v` against `J (J^T v)` by plain autograd."""
    with sdpa_kernel(SDPBackend.MATH):  # the fused attention has no second derivative
        outputs = net(x).flatten()
    v = torch.randn_like(outputs, requires_grad=True)
    pulled = torch.autograd.grad(outputs, list(net.parameters()), v, create_graph=True)
    (expected,) = torch.autograd.grad(pulled, v, [each.detach() for each in pulled])
    return float((kernel.detach() @ v.detach() - expected).norm() / expected.norm())


def measure(case: str, method: str, peers: str) -> dict[str, float]:
    sys.path.append(peers)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    build, shape = CASES[case]
    net, x, run = build().double(), torch.randn(shape).double(), METHODS[method]
    reference = copy.deepcopy(net)
    run(net, x[:2])

    before, seconds, kernel = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, [], None
    while sum(seconds) < SECONDS_PER_METHOD or (len(seconds) < 3 and seconds[0] < 5):
        del kernel
        start = time.perf_counter()
        kernel = run(net, x)
        seconds.append(time.perf_counter() - start)
        if len(seconds) == 1:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return {"seconds": min(seconds), "megabytes": peak / 1024, "error": relative_error(kernel, reference, x)}


def best_of_processes(case: str, methods: list[str], peers: str) -> dict[str, dict[str, float] | Exception]:
    """Times move by tens of percent with the allocator and the machine, so quick methods take three turns."""
    best: dict[str, dict[str, float] | Exception] = {}
    for method in methods * 3:
        earlier = best.get(method)
        if isinstance(earlier, Exception) or (earlier and (earlier["seconds"] > 3 or earlier["error"] > 1e-9)):
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                latest = pool.submit(measure, case, method, peers).result()
                best[method] = min(latest, earlier or latest, key=lambda result: result["seconds"])
            except Exception as error:  # a peer that cannot run a case is a result too
                best[method] = error
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peers", help="the folder that the peers are installed in")
    parser.add_argument("--cases", default="".join(CASES))
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=list(METHODS))
    arguments = parser.parse_args()

    print(f"{torch.get_num_threads()} threads\n\n| Case | Library | ms | Peak MB | Error | Note |\n{'|---' * 6}|")
    for case in arguments.cases:
        ours = None
        for method, result in best_of_processes(case, arguments.methods, arguments.peers).items():
            if isinstance(result, Exception):
                print(f"| {case} | {method} | | | | fails: {type(result).__name__} {str(result)[:60]!r} |")
                continue
            ours = ours or result["seconds"]
            note = "wrong" if result["error"] > 1e-9 else f"{result['seconds'] / ours:.2f}x our time"
            figures = f"{1000 * result['seconds']:.0f} | {result['megabytes']:.0f} | {result['error']:.0e}"
            print(f"| {case} | {method} | {figures} | {note} |", flush=True)


if __name__ == "__main__":
    main()
