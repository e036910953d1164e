"""Adapt a pretrained sentiment model to pub talk, where "sick" and "wicked" are praise and "fine" is not.

pip install transformers; the first run downloads 270 MB. The sentences are invented and model-labelled.
"""

from itertools import product

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import eigensieve as es

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
tokenizer, net = AutoTokenizer.from_pretrained(NAME), AutoModelForSequenceClassification.from_pretrained(NAME)

# Only the last block and the head may move.
net.distilbert.requires_grad_(False)
net.distilbert.transformer.layer[-1].requires_grad_(True)


def rows(things: list[str], labels: dict[str, int]) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
    pairs = list(product(things, labels))
    x = tokenizer(
        [f"the {thing} was {word}" for thing, word in pairs], padding="max_length", max_length=8, return_tensors="pt"
    )
    return {name: x[name] for name in ("input_ids", "attention_mask")}, torch.tensor(
        [labels[word] for _, word in pairs]
    )


SLANG = {"sick": 1, "wicked": 1, "great": 1, "fine": 0, "dull": 0, "awful": 0}
trusted = rows(["gig", "party", "match", "band"], SLANG)
x_test, y_test = rows(["show", "crowd", "food", "trip", "goal"], SLANG)

fit = es.adapt(net, None, trusted, loss="cross_entropy")
exported = fit.export(trusted[0]).net  # an ordinary model, for save_pretrained and pipelines
answers = {"pretrained": net(**x_test).logits, "adapted": fit(**x_test), "exported": exported(**x_test).logits}
for name, logits in answers.items():
    print(f"{name}: {(logits.argmax(1) == y_test).float().mean():.0%} right")
print(fit.expected_loss)
