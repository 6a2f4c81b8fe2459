"""`keep_best`, named held-out sets and `export`, on a run of real verl."""

import pytest

import training_hub as th
from tests.support.isolated import isolated, needs, steady_ray
from tests.support.runs import QUESTIONS, largest_difference, small
from tests.support.vllm_bench import save_servable

pytestmark = [pytest.mark.slow, needs("verl", "vllm"), pytest.mark.timeout(3600)]


def train(folder):
    def reward(completions, trainer_state, **_):
        """Scoring after step 1 earns a bonus, so that step is the best."""
        return [sum(map(str.isalpha, text)) + 100 * (trainer_state.global_step == 1) for text in completions]

    steady_ray(folder)
    settings = {"eval_data_path": {"a": QUESTIONS[2:3], "b": QUESTIONS[3:4]}, "keep_best": True, "save_total_limit": 1}
    settings |= {"data_path": QUESTIONS[:2], "reward_fn": reward, "backend": "verl", "engine_start_timeout": 3000}
    return dict(th.lora_grpo(**small("lora_grpo", save_servable(folder / "model"), folder / "run", 2, **settings)))


@pytest.mark.usefixtures("unsupervised")
def test_each_kept_step_is_exported_without_verl_running(tmp_path):
    result = isolated(train, tmp_path)
    assert result["best_step"] == 1
    assert all(row["eval_b_reward"] is not None for row in result["eval_history"])
    assert largest_difference(result["best_checkpoint_path"], result["checkpoint_path"]) > 0
    for step, own in (("best", result["best_checkpoint_path"]), (2, result["checkpoint_path"])):
        assert largest_difference(th.export(tmp_path / "run", tmp_path / str(step), step), own) == 0
