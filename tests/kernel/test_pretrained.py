import os

import pytest

import eigensieve as es
from oracle import assert_close, dense_jacobian

pytestmark = pytest.mark.skipif(
    not os.environ.get("EIGENSIEVE_PRETRAINED"),
    reason="downloads a model: install transformers and set EIGENSIEVE_PRETRAINED=1",
)


def test_a_partly_frozen_hugging_face_model():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    net = AutoModelForSequenceClassification.from_pretrained(name)
    net.bert.encoder.layer[:5].requires_grad_(False)
    net.bert.embeddings.word_embeddings.requires_grad_(False)
    texts = ["a sieve", "what is an eigenvalue", "rain is likely later in the day", "no"]
    x = dict(AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt"))

    dense = dense_jacobian(net, x, lambda output: output.logits)
    assert_close(es.tangent_kernel(net, x, readout=lambda output: output.logits), dense @ dense.T, 1e-9)
