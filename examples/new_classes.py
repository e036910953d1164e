"""Teach a pretrained encoder new classes from a few sentences each.

pip install transformers; the first run downloads 90 MB. The sentences are invented and model-labelled.
"""

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

import eigensieve as es

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class Classifier(nn.Module):
    """A new head on the mean of a frozen encoder's tokens."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(NAME).requires_grad_(False)
        self.head = nn.Linear(self.encoder.config.hidden_size, classes)

    def embed(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens, mask = self.encoder(input_ids, attention_mask).last_hidden_state, attention_mask[..., None]
        return (tokens * mask).sum(1) / mask.sum(1)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.head(self.embed(input_ids, attention_mask))


TICKETS = {
    "billing": ["I was charged twice", "Where is my invoice?", "My card was declined", "Please refund last month",
                "The price on my bill is wrong", "Can I pay by bank transfer?"],
    "delivery": ["My parcel has not come", "The box arrived crushed", "Can you ship to Norway?", "The courier is late",
                 "Tracking shows no movement", "It went to my old address"],
    "account": ["I forgot my password", "I cannot log in", "Please delete my profile", "How do I change my username?",
                "My account is locked", "The sign-in code never works"],
}  # fmt: skip
tokenizer = AutoTokenizer.from_pretrained(NAME)


def rows(part: slice) -> tuple[dict[str, Tensor], Tensor]:
    texts, labels = zip(
        *[(text, label) for label, own in enumerate(TICKETS.values()) for text in own[part]], strict=True
    )
    x = tokenizer(list(texts), padding=True, return_tensors="pt", return_token_type_ids=False)
    return dict(x), torch.tensor(labels)


net, trusted, new = Classifier(len(TICKETS)), rows(slice(4)), rows(slice(4, None))
fit = es.adapt(net, None, trusted, loss="cross_entropy")
accuracy = float((fit(**new[0]).argmax(1) == new[1]).float().mean())
print(f"{accuracy:.0%} of the new sentences are right; expected Brier score: {fit.expected_loss}")

es.save(fit, "tickets.safetensors")  # the head alone
loaded = es.load("tickets.safetensors", net=Classifier(len(TICKETS)))
