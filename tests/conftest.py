import os
import sys

import pytest

from benchmarks.gpu import wheels
from tests.support.tiny import save_tiny

# Tiny models run faster on one thread, and two test workers then don't fight over cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
if sys.platform == "darwin":  # the tests' figures are a CPU's, not those of Apple's GPU
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")


def pytest_configure(config):
    if config.option.markexpr == "gpu":  # a borrowed machine has neither our dependencies nor our test tools
        config.addinivalue_line("markers", "timeout: pytest-timeout's")
        if lack := wheels.put_on_path():
            raise pytest.UsageError(lack)
        return
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
    settings.load_profile("seeded")


def pytest_ignore_collect(collection_path, config):
    return (
        config.option.markexpr == "gpu" and "gpu" not in (collection_path.name, collection_path.parent.name)
    ) or None


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINING_HUB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """The folder of a random two-layer Llama with a ChatML tokenizer."""
    return save_tiny(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture
def unsupervised(monkeypatch):
    """`evaluate` and `export` run in the test's own process."""
    from tests.support.runs import supervise_here

    for module in ("dispatch", "evaluation.call"):
        monkeypatch.setattr(f"training_hub.{module}.supervise", supervise_here)
