"""The trained networks of the benchmark, each with labelled rows from another domain.

In a pretrained model only the last block and the head may move, for every method. So the frozen trunk is run once,
and the case's network is the rest. It is checked against the whole model.
"""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from sklearn.linear_model import LogisticRegressionCV
from torch import Tensor, nn
from torch.nn import functional

TEXT_MODEL, IMAGE_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "facebook/dinov2-small"
TOKENS, PIXELS, BATCH_ROWS = 32, 56, 100

Rows = tuple[tuple[Tensor, ...], Tensor]


@dataclass(frozen=True)
class Case:
    net: nn.Module  # its last Linear is `head`
    target: Rows
    train: Rows | None
    learning_rates: tuple[float, ...]  # for AdamW on all its weights
    epochs: tuple[int, ...]


class SmallCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stages = [(nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for pair in ((1, 8), (8, 16))]
        self.body = nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(256, 64), nn.ReLU())
        self.head = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))


class ImageEnd(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.block, self.norm, self.head = model.dinov2.encoder.layer[-1], model.dinov2.layernorm, model.classifier

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = self.norm(self.block(hidden))
        return self.head(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1))


class TextEnd(nn.Module):
    """Only the first token reaches the head, so only that one is computed."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.block, self.hidden, self.head = (
            model.distilbert.transformer.layer[-1],
            model.pre_classifier,
            model.classifier,
        )

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        block, attention, first = self.block, self.block.attention, hidden[:, :1]
        parts = attention.q_lin(first), attention.k_lin(hidden), attention.v_lin(hidden)
        by_head = [each.unflatten(2, (attention.n_heads, -1)).transpose(1, 2) for each in parts]
        seen = functional.scaled_dot_product_attention(*by_head, mask.bool()[:, None, None]).flatten(1)
        token = block.sa_layer_norm(attention.out_lin(seen) + first[:, 0])
        token = block.output_layer_norm(block.ffn.lin2(block.ffn.activation(block.ffn.lin1(token))) + token)
        return self.head(self.hidden(token).relu())


def digits(path: Path) -> tuple[Tensor, Tensor]:
    table = pd.read_csv(path)
    y = torch.tensor(table.pop("digit").to_numpy())
    return torch.tensor(table.to_numpy(), dtype=torch.float32).view(-1, 1, 16, 16), y


def small_cnn(folder: Path) -> Case:
    torch.manual_seed(0)
    net, (x, y), (x_target, y_target) = SmallCNN(), digits(folder / "source.csv"), digits(folder / "target.csv")
    optimizer = torch.optim.AdamW(net.parameters(), 3e-3)
    for rows in (rows for _ in range(20) for rows in torch.randperm(len(y)).split(64)):
        optimizer.zero_grad()
        functional.cross_entropy(net(x[rows]), y[rows]).backward()
        optimizer.step()
    return Case(net, ((x_target,), y_target), ((x,), y), (1e-4, 5e-4, 2e-3), (1, 2, 4, 8, 16, 32, 64))


@torch.no_grad()
def image_model(folder: Path) -> Case:
    """Its head is a logistic regression on the source's digits."""
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(IMAGE_MODEL, num_labels=10).eval()
    (x, y), (x_target, y_target), end = digits(folder / "source.csv"), digits(folder / "target.csv"), ImageEnd(model)

    def pictures(x: Tensor) -> list[dict[str, Tensor]]:
        large = functional.interpolate(x, PIXELS, mode="bilinear").expand(-1, 3, -1, -1)
        return [{"pixel_values": (part - 0.45) / 0.225} for part in large.split(BATCH_ROWS)]

    features, _ = inputs_of(end.head, model, pictures(x))
    head = LogisticRegressionCV(Cs=[0.01, 0.1, 1], cv=3, scoring="neg_log_loss", max_iter=500).fit(features, y)
    end.head.load_state_dict({"weight": torch.tensor(head.coef_), "bias": torch.tensor(head.intercept_)})
    hidden, logits = inputs_of(end.block, model, pictures(x_target))
    torch.testing.assert_close(end(hidden[:BATCH_ROWS]), logits[:BATCH_ROWS], atol=1e-3, rtol=0)
    return Case(end, ((hidden,), y_target), None, (3e-5, 2e-4), (1, 2, 4, 6, 10))


def sentences(path: Path) -> tuple[dict[str, Tensor], Tensor]:
    from transformers import AutoTokenizer

    table, shape = pd.read_csv(path), {"padding": "max_length", "truncation": True, "max_length": TOKENS}
    tokens = AutoTokenizer.from_pretrained(TEXT_MODEL)(list(table["text"]), return_tensors="pt", **shape)
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}, torch.tensor(table["positive"].to_numpy())


@torch.no_grad()
def text_model(path: Path) -> Case:
    from transformers import AutoModelForSequenceClassification

    model, (x, y) = AutoModelForSequenceClassification.from_pretrained(TEXT_MODEL).eval(), sentences(path)
    end, parts = TextEnd(model), torch.arange(len(y)).split(BATCH_ROWS)
    hidden, logits = inputs_of(end.block, model, [{name: each[rows] for name, each in x.items()} for rows in parts])
    torch.testing.assert_close(end(hidden, x["attention_mask"]), logits, atol=1e-3, rtol=0)
    return Case(end, ((hidden, x["attention_mask"]), y), None, (2e-5, 1e-4), (1, 2, 3, 5))


def inputs_of(part: nn.Module, model: nn.Module, batches: list[dict[str, Tensor]]) -> tuple[Tensor, Tensor]:
    """With the whole model's logits."""
    seen = []
    with part.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        logits = torch.cat([model(**batch).logits for batch in batches])
    return torch.cat(seen), logits


CASES = {
    "small CNN": lambda data: small_cnn(data / "shift" / "digits"),
    "DINOv2": lambda data: image_model(data / "shift" / "digits"),
    "DistilBERT, amazon": lambda data: text_model(data / "sentences" / "amazon.csv"),
    "DistilBERT, yelp": lambda data: text_model(data / "sentences" / "yelp.csv"),
    "DistilBERT, imdb": lambda data: text_model(data / "sentences" / "imdb.csv"),
}
