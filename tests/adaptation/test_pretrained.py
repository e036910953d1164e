import os
import runpy
from pathlib import Path

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy

import eigensieve as es
from oracle import assert_close, dense_jacobian

pytestmark = pytest.mark.skipif(
    not os.environ.get("EIGENSIEVE_PRETRAINED"),
    reason="downloads a model: install transformers and peft, and set EIGENSIEVE_PRETRAINED=1",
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


@pytest.mark.filterwarnings("ignore:The export")
@pytest.mark.parametrize("weights", ["last block", "LoRA", "LoRA with a frozen head"])
def test_the_saved_export_gives_the_same_logits_in_a_pipeline(weights, tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    net, tokenizer = AutoModelForSequenceClassification.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    net.distilbert.requires_grad_(False).transformer.layer[-1].requires_grad_(True)
    if weights != "last block":
        task = "SEQ_CLS" if weights == "LoRA" else None
        net = get_peft_model(net, LoraConfig(task_type=task, target_modules=["q_lin", "v_lin"]))
    slang = {"sick": 1, "wicked": 1, "fine": 0, "dull": 0}
    texts = [f"the {thing} was {word}" for thing in ("gig", "party", "band", "match") for word in slang]
    batch = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    labels = torch.tensor([*slang.values()] * 4)

    exported = es.adapt(net, None, {**batch, "labels": labels}, "cross_entropy").export(batch).net
    exported.save_pretrained(tmp_path)
    answers = pipeline("text-classification", str(tmp_path), tokenizer=tokenizer)(
        texts, top_k=None, function_to_apply="none"
    )
    found = [[each["score"] for each in sorted(answer, key=lambda each: each["label"])] for answer in answers]
    expected = exported(**batch).logits.detach()
    assert_close(found, expected, 1e-4)
    assert cross_entropy(expected, labels) < cross_entropy(net(**batch).logits, labels) / 2


def test_the_recipe_for_new_classes_is_as_good_as_logistic_regression(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "new_classes.py"))
    embed, (x, y), (x_test, y_test) = found["net"].embed, found["trusted"], found["new"]
    rival = LogisticRegression().fit(embed(**x), y).score(embed(**x_test), y_test)
    assert found["accuracy"] >= rival - 0.05
    assert found["loaded"](**x_test).equal(found["fit"](**x_test))
