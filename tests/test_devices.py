"""What can be checked about a GPU without one."""

import subprocess
import sys

import pytest
import torch
from torch.utils import backend_registration

import device_jobs
import eigensieve as es
from kernel_cases import CASES
from oracle import assert_close


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch cannot define a device in Python")
    path = tmp_path_factory.mktemp("device") / "results.pt"
    result = subprocess.run([sys.executable, device_jobs.__file__, path], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return torch.load(path)


@pytest.mark.parametrize("name", device_jobs.SIMULATED)
def test_another_device_gives_the_answer_of_the_cpu(name, simulated):
    assert_close(*simulated[name], 1e-5)


def test_longer_loops_copy_no_more_to_the_cpu(simulated):
    short_chain, long_chain, short_warm_up, long_warm_up = simulated["copies"]
    assert long_chain == short_chain
    assert long_warm_up == short_warm_up > 0


@pytest.mark.parametrize(("case", "expected"), [("lstm", False), ("gru", False), ("convolution", True)])
def test_cudnn_is_off_only_while_a_recurrent_module_runs(case, expected):
    net, seen = CASES[case].build(), set()
    net.register_forward_hook(lambda *_: seen.add(torch.backends.cudnn.enabled))
    es.tangent_kernel(net, CASES[case].draw(3))
    assert seen == {expected}
    assert torch.backends.cudnn.enabled
