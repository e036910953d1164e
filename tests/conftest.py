import gc
import os

import pytest
import torch
from hypothesis import settings

from samples import shrink_defaults

gc.set_threshold(50_000)  # by default, the many small objects of a fit set off collections that find little
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """Each worker gets one thread, or they would fight over the cores."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    """Or every full collection of garbage would walk through all that torch and pandas imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


@pytest.fixture
def quick_fits(monkeypatch):
    """Shrinks the estimators' defaults, for code that does not let a test choose them."""
    shrink_defaults(monkeypatch)
