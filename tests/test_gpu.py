"""The same answers on a GPU as on the CPU."""

import copy
import os
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import device_jobs
import eigensieve as es
import sharded_jobs
from cluster import torchrun
from device_jobs import JOBS, RANDOM_JOBS
from eigensieve.cli import main
from eigensieve.parallel.group import process_group, rank
from kernel_cases import CASES
from oracle import assert_close
from samples import TINY, brier, classifier, graded, mse, regressor, table

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("name", JOBS)
def test_rows_follow_the_module_to_its_device(name):
    assert_close(JOBS[name]("cuda").cpu(), JOBS[name]("cpu"), 1e-6)


@pytest.mark.parametrize("name", RANDOM_JOBS)
def test_jobs_that_draw_random_numbers_finish(name):
    assert RANDOM_JOBS[name]("cuda").isfinite().all()


@pytest.mark.parametrize(("make", "labels", "loss"), [(regressor, lambda y: y, mse), (classifier, graded, brier)])
def test_a_model_fitted_on_the_gpu_is_as_good_and_loads_on_the_cpu(make, labels, loss, tmp_path):
    (X, y), (X_trusted, y_trusted), (X_test, y_test) = table(600), table(40, 1, shift=1), table(400, 2, shift=1)
    gpu, cpu = (make(device=device).fit(X, labels(y), X_trusted, labels(y_trusted)) for device in ("cuda", "cpu"))
    es.save(gpu, tmp_path / "model.safetensors")
    losses = [loss(model, X_test, labels(y_test)) for model in (gpu, es.load(tmp_path / "model.safetensors"), cpu)]
    np.testing.assert_allclose(losses[0], losses[1], rtol=1e-9)
    assert losses[0] == pytest.approx(losses[2], rel=0.25)


@pytest.fixture(params=["as torch starts", "TF32", "autocast"])
def shortcuts(request):
    """What training scripts turn on for speed. cuDNN's convolutions take TF32 unasked."""
    torch.set_float32_matmul_precision("high" if request.param == "TF32" else "highest")
    with torch.autocast("cuda", torch.bfloat16, enabled=request.param == "autocast"):
        yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("case", CASES)
def test_a_float32_kernel_has_all_of_float32_s_digits(case, shortcuts):
    net, x = CASES[case].build(), CASES[case].draw(40)
    expected = es.tangent_kernel(net, x)
    assert_close(es.tangent_kernel(net.to("cuda"), x, dtype=torch.float32).cpu(), expected, 2e-5)


def small_bert():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokens, mask = torch.randint(1, 50, (64, 12)), torch.arange(12) < torch.randint(4, 13, (64, 1))
    net = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=50, **sizes))
    return net, {"input_ids": tokens, "attention_mask": mask.long()}, (tokens[:, 0] > 25).long()


def wide_convolutions():
    layers = [nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.SiLU(), nn.Conv2d(64, 64, 3), nn.SiLU(), nn.Flatten()]
    x = torch.randn(64, 3, 12, 12)
    return nn.Sequential(*layers, nn.Linear(4096, 2)), {"input": x}, (x.mean((1, 2, 3)) > 0).long()


@pytest.mark.filterwarnings("ignore:The export")
@pytest.mark.parametrize("build", [small_bert, wide_convolutions])
@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16, torch.float16])
def test_adapt_in_float32_gives_the_cpu_s_outputs(build, stored, shortcuts):
    net, x, y = build()
    fits = [
        es.adapt(net.to(device, stored), None, (x, y), "cross_entropy", dtype=torch.float32)
        for device in ("cpu", "cuda")
    ]
    assert_close(fits[1].outputs(x).cpu(), fits[0].outputs(x), 1e-3)
    assert fits[1].export(x).relative_departure == pytest.approx(fits[0].export(x).relative_departure, abs=0.1)


@pytest.mark.parametrize(("make", "labels"), [(regressor, np.exp), (classifier, graded)])
def test_one_seed_gives_one_model_whatever_the_shortcuts(make, labels, shortcuts):
    (X, y), (X_trusted, y_trusted) = table(2000), table(40, 1, shift=1)

    def predictions():
        model = make(device="cuda", width=64).fit(X, labels(y), X_trusted, labels(y_trusted))
        return getattr(model, "predict_proba", model.predict)(X)

    found = predictions()
    torch.set_float32_matmul_precision("highest")
    with torch.autocast("cuda", enabled=False):
        np.testing.assert_array_equal(found, predictions())


@pytest.mark.parametrize("name", [name for name in JOBS if not name.startswith("kernel")])
def test_a_default_device_changes_nothing(name, monkeypatch):
    expected, plain = JOBS[name]("cpu"), device_jobs.problem

    def on_the_gpu(device, loss):
        with torch.device("cpu"):
            net, train, trusted, x = plain(device, loss)
        return net, *(tuple(each.to(device) for each in rows) for rows in (train, trusted)), x.to(device)

    monkeypatch.setattr(device_jobs, "problem", on_the_gpu)
    with torch.device("cuda"):
        assert_close(JOBS[name]("cuda").cpu(), expected, 1e-6)


def test_an_estimator_takes_tensors_that_are_on_the_gpu():
    x, y = torch.randn(100, 3), torch.randn(100)
    found, expected = (regressor(**TINY).fit(x.to(at), y.to(at)).predict(x.to(at)) for at in ("cuda", "cpu"))
    np.testing.assert_array_equal(found, expected)


def test_a_pickle_opens_where_there_is_no_gpu(tmp_path):
    (X, y), trusted = table(200), table(20, 1, shift=1)
    (tmp_path / "model").write_bytes(pickle.dumps((regressor(device="cuda").fit(X, y, *trusted), trusted)))
    program = """
import pickle
model, (X, y) = pickle.load(open("model", "rb"))
print(model.set_params(device="cpu").report_, model.update(X, y).predict(X))
"""
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=hidden, check=True)


@pytest.mark.parametrize(("saved", "loaded"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_an_optimizer_resumes_on_the_other_device(saved, loaded):
    net, train, trusted, x = device_jobs.problem(saved, "mse")
    first = es.NaturalGradient(net, "mse", refresh=3)
    first.step(*train)
    second = es.NaturalGradient(twin := copy.deepcopy(net).to(loaded), "mse", refresh=3)
    second.load_state_dict(first.state_dict())
    for optimizer in (first, second):
        optimizer.step(*trusted)
    assert_close(twin(x.to(loaded)).cpu(), net(x.to(saved)).cpu(), 1e-6)


def test_two_processes_with_modules_on_the_gpu_agree_with_one_on_the_cpu(tmp_path):
    """Through gloo, since NCCL needs a GPU for each process."""
    result = torchrun(2, __file__, folder=tmp_path)
    assert result.returncode == 0, result.stderr
    for name, found in torch.load(tmp_path / "1.pt").items():
        assert_close(found, sharded_jobs.EXACT[name](sharded_jobs.whole), 1e-6)


def test_the_commands_run_on_the_gpu(tmp_path, monkeypatch, quick_fits):
    monkeypatch.chdir(tmp_path)
    for name, (X, y) in {"train": table(400), "trusted": table(40, 1, shift=1)}.items():
        X.assign(y=y).to_csv(f"{name}.csv", index=False)
    fit = ["fit", "train.csv", "--trusted", "trusted.csv", "--target", "y", "--out", "model.safetensors"]
    assert main([*fit, "--device", "cuda"]) == 0
    for device in ("cuda", "cpu"):
        assert main(["predict", "model.safetensors", "trusted.csv", "--out", f"{device}.csv", "--device", device]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("cuda.csv"), pd.read_csv("cpu.csv"))


if __name__ == "__main__":
    on_the_cpu = sharded_jobs.problem

    def on_the_gpu(*arguments, **named):
        net, *rows = on_the_cpu(*arguments, **named)
        return net.to("cuda"), *rows

    sharded_jobs.problem = on_the_gpu
    with process_group("cpu"):
        share = partial(sharded_jobs.SPLITS["uneven"], rank=rank())
        torch.save(
            {name: sharded_jobs.EXACT[name](share).cpu() for name in ("steps", "adapted", "gap", "top")}, f"{rank()}.pt"
        )
