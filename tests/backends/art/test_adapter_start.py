"""ART's built-in service goes on from an adapter, and its best checkpoint can be exported."""

import pytest

import training_hub as th
from tests.support.runs import QUESTIONS, largest_difference, train_here


@pytest.mark.usefixtures("art", "unsupervised")
def test_it_trains_as_the_built_in_backend_does(tiny_llama, tmp_path):
    adapter = train_here("lora_sft", tiny_llama, tmp_path / "sft", learning_rate=0.05, merge=False)["adapter_path"]
    settings = {"eval_data_path": {"a": QUESTIONS[:2], "b": QUESTIONS[2:]}, "keep_best": True, "beta": 0.1, "eps": 1e-4}
    art, builtin = (
        train_here("lora_grpo", adapter, tmp_path / backend, 2, backend=backend, **settings)
        for backend in ("art", "builtin")
    )
    assert art["eval_history"][0] == builtin["eval_history"][0]
    assert largest_difference(art["checkpoint_path"], builtin["checkpoint_path"]) < 1e-4
    assert largest_difference(th.export(tmp_path / "art", tmp_path / "best", "best"), art["best_checkpoint_path"]) == 0
