"""A new head on MiniLM's mean-pooled embeddings, beside logistic regression, with equally many rows of each class.

    python benchmarks/adaptation/new_classes.py DATA/sentences

The six classes are a review's site and its sentiment. It needs transformers. The encoder is frozen, so it runs once.
"""

import argparse
from pathlib import Path

import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import eigensieve as es
from eigensieve.papers.experiment import markdown_table

NAME, SITES, RUNS = "sentence-transformers/all-MiniLM-L6-v2", ("amazon", "imdb", "yelp"), 20


@torch.no_grad()
def embedded(folder: Path) -> tuple[Tensor, Tensor]:
    table = pd.concat(pd.read_csv(folder / f"{name}.csv").assign(site=site) for site, name in enumerate(SITES))
    table = table.drop_duplicates("text").sort_values("text", key=lambda texts: texts.str.len())
    encoder, tokenizer, parts = AutoModel.from_pretrained(NAME), AutoTokenizer.from_pretrained(NAME), []
    for start in range(0, len(table), 64):
        x = tokenizer(list(table["text"][start : start + 64]), padding=True, truncation=True, return_tensors="pt")
        mask = x["attention_mask"][..., None]
        parts.append((encoder(**x).last_hidden_state * mask).sum(1) / mask.sum(1))
    return torch.cat(parts), torch.tensor((2 * table["site"] + table["positive"]).to_numpy())


def run(x: Tensor, y: Tensor, each: int, seed: int) -> tuple[float, float, bool]:
    torch.manual_seed(seed)
    order, classes = torch.randperm(len(y)), len(y.unique())
    chosen = torch.cat([order[y[order] == label][:each] for label in range(classes)])
    others = order[~torch.isin(order, chosen)]
    fit = es.adapt(nn.Linear(x.shape[1], classes), None, (x[chosen], y[chosen]), "cross_entropy")
    logits, expected = fit(x[others]), fit.expected_loss
    brier = float((logits.softmax(1) - nn.functional.one_hot(y[others])).square().sum(1).mean())
    rival = LogisticRegression(max_iter=1000).fit(x[chosen], y[chosen]).score(x[others], y[others])
    return float((logits.argmax(1) == y[others]).float().mean()), rival, expected.low <= brier <= expected.high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sentences", type=Path)
    (x, y), lines = embedded(parser.parse_args().sentences), []
    for each in (4, 16):
        ours, rival, held = pd.DataFrame(run(x, y, each, seed) for seed in range(RUNS)).mean()
        lines.append([str(each), f"{ours:.1%}", f"{rival:.1%}", f"{held * RUNS:.0f} of {RUNS}"])
    print(markdown_table(["Rows a class", "Accuracy of adapt", "Of logistic regression", "Interval held"], lines))


if __name__ == "__main__":
    main()
