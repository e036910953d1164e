"""Time and memory of `adapt` and `export` together on DistilBERT, beside five epochs of AdamW on the same weights.

    python benchmarks/adaptation/cost.py SENTENCES.csv [--only "last block"]

It needs transformers and peft. Each set of weights runs in a process of its own, so that the peak is its own.
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from pathlib import Path

import torch
from cases import TEXT_MODEL, sentences
from torch import nn
from torch.nn.functional import cross_entropy

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

ROWS, TEST_ROWS, BATCH_ROWS, EPOCHS = 48, 300, 16, 5
WEIGHTS = ("last block", "LoRA", "LoRA, frozen head", "all")


def network(weights: str) -> nn.Module:
    from transformers import AutoModelForSequenceClassification

    torch.manual_seed(0)
    net = AutoModelForSequenceClassification.from_pretrained(TEXT_MODEL)
    if weights == "last block":
        net.distilbert.requires_grad_(False).transformer.layer[-1].requires_grad_(True)
    if not weights.startswith("LoRA"):
        return net
    from peft import LoraConfig, get_peft_model

    task = None if "frozen" in weights else "SEQ_CLS"
    return get_peft_model(net, LoraConfig(task_type=task, r=8, target_modules=["q_lin", "v_lin"]))


def measured(weights: str, path: Path) -> list[str]:
    net, (x, y) = network(weights), sentences(path)
    order = torch.randperm(len(y), generator=torch.Generator().manual_seed(0))
    trusted, test = ({name: each[rows] for name, each in x.items()} for rows in (order[:ROWS], order[-TEST_ROWS:]))
    began = time.perf_counter()
    with warnings.catch_warnings(record=True) as warned:
        fit = es.adapt(net, None, (trusted, y[order[:ROWS]]), "cross_entropy")
        exported = fit.export(trusted).net
    ours, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    with torch.no_grad():
        logits = net(**test).logits, fit(**test), exported(**test).logits
    losses = [f"{cross_entropy(each, y[order[-TEST_ROWS:]]):.3f}" for each in logits]

    optimizer = torch.optim.AdamW([each for each in net.parameters() if each.requires_grad], 2e-5)
    began = time.perf_counter()
    for rows in order[:ROWS].split(BATCH_ROWS) * EPOCHS:
        optimizer.zero_grad()
        cross_entropy(net(**{name: each[rows] for name, each in x.items()}).logits, y[rows]).backward()
        optimizer.step()
    theirs = time.perf_counter() - began
    costs = [f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.1f}", f"{peak / 1e9:.1f}"]
    return [weights, *costs, *losses, "yes" if any("departs" in str(each.message) for each in warned) else "no"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--only", nargs="*", choices=WEIGHTS, default=WEIGHTS)
    given = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        lines = [pool.apply(measured, (weights, given.sentences)) for weights in given.only]
    costs, losses = ["Seconds", "AdamW's", "Ratio", "Peak GB"], ["Log loss before", "Linearised", "Export"]
    print(f"{torch.get_num_threads()} threads")
    print(markdown_table(["Weights that move", *costs, *losses, "Warned"], lines))


if __name__ == "__main__":
    main()
