"""What needs no verl."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
from transformers import Qwen2Config

from tests.support.runs import small
from training_hub.backends.verl.cluster import Cluster, start_ray
from training_hub.backends.verl.overrides import Facts, applied, build_overrides
from training_hub.backends.verl.parquet import write_parquet
from training_hub.backends.verl.run import choose_cluster, tokens_that_fit
from training_hub.data.prompts import Prompt
from training_hub.errors import ArgumentError
from training_hub.settings import verl
from training_hub.settings.art import ArtSettings
from training_hub.settings.data import PromptDataSettings
from training_hub.settings.grpo import LoraGrpoSettings
from training_hub.settings.run import SavingSettings, TrackingSettings
from training_hub.trainer.model import TrainableModel
from training_hub.trainer.ranks import Ranks

FACTS = Facts(Path("/out/verl"), steps=3, prompts_per_step=2, longest_prompt=10)
# Applied by the code that every backend shares, or by the driver.
OUTSIDE_VERL = {
    *PromptDataSettings.model_fields,
    *SavingSettings.model_fields,
    *TrackingSettings.model_fields,
    *(name for name in LoraGrpoSettings.model_fields if name.startswith("reward_")),
    *("backend", "ckpt_output_dir", "stall_timeout", "max_restarts", "num_epochs", "n_val", "use_dr_grpo", "merge"),
    *("max_resamples", "iteration_callback", "sampler", "max_sampler_gap", "engine_start_timeout", "ray_address"),
    *("verl_overrides", "saves_per_epoch", "conversational_rewards", "warmup_ratio"),
}
REFUSED_OR_WARNED = {*verl.REFUSED, *ArtSettings.model_fields, "vllm_mode", "max_lora_rank"}
REFUSED_OR_WARNED |= {"bnb_4bit_quant_type", "bnb_4bit_compute_dtype", "bnb_4bit_use_double_quant"}
BUILT_IN_ONLY = {
    "top_p": 0.9,
    "top_k": 5,
    "min_p": 0.1,
    "stop": ["x"],
    "optim": "sgd",
    "entropy_coef": 0.1,
    "importance_sampling_level": "sequence",
    "mask_truncated_completions": True,
    "fp16": True,
    "load_in_4bit": True,
    "load_in_8bit": True,
    "modules_to_save": ["lm_head"],
    "tools": [len],
    "environment": dict,
    "max_turns": 3,
    "tool_timeout": 3,
    "tool_memory_mb": 999,
    "max_episode_tokens": 99,
    "max_result_chars": 99,
}


def settings(**changes):
    return LoraGrpoSettings.parse(small("lora_grpo", "model", "out", backend="verl", **changes))


def test_every_argument_is_applied_or_refused():
    carried = {name for names in applied(settings(), FACTS) for name in names.split(" and ")}
    assert LoraGrpoSettings.model_fields.keys() - carried - OUTSIDE_VERL - REFUSED_OR_WARNED == BUILT_IN_ONLY.keys()
    with pytest.raises(ArgumentError, match="CISPO"):
        settings(loss_type="cispo")
    for name, value in BUILT_IN_ONLY.items():
        with pytest.raises(ArgumentError, match=f"{name}.* (can't be used|needs tools|on the built-in backend)"):
            settings(**{name: value})


def test_arguments_become_overrides_and_the_users_come_last():
    theirs = {"actor_rollout_ref.actor.entropy_coeff": 0.01, "algorithm.adv_estimator": "rloo"}
    overrides = build_overrides(settings(temperature=0.3, max_grad_norm=0.5, verl_overrides=theirs), FACTS)

    assert "actor_rollout_ref.rollout.temperature=0.3" in overrides
    assert "actor_rollout_ref.actor.optim.clip_grad=0.5" in overrides
    assert overrides[-2:] == ["actor_rollout_ref.actor.entropy_coeff=0.01", 'algorithm.adv_estimator="rloo"']


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("actor_rollout_ref.rollout.temperature=1", "Use temperature"),
        ("++actor_rollout_ref.actor.optim={lr:1}", "Use learning_rate"),
        ("trainer.total_epochs=3", "follow the arguments"),
        ("reward.custom_reward_function.path=missing.py", "reward_fn"),
        ("actor_rollout_ref.actor.strategy=megatron", "relies on it"),
    ],
)
def test_an_override_that_would_fight_an_argument_or_do_nothing_is_refused(override, advice):
    with pytest.raises(ArgumentError, match=advice):
        build_overrides(settings(verl_overrides=override), FACTS)


def test_by_default_activations_are_recomputed_and_a_micro_batch_fits_the_gpu(tmp_path):
    sizes = {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "num_key_value_heads": 4}
    Qwen2Config(vocab_size=152064, num_hidden_layers=28, **sizes).save_pretrained(tmp_path)  # 7B
    model = TrainableModel(settings(model_path=str(tmp_path)), Ranks(), print)

    def tokens(gib, gpus):
        return tokens_that_fit(model, Cluster(None, 1, gpus, True, 0), gib * 2**30)

    assert tokens(0, 8) < tokens(24, 4) < tokens(24, 8) < tokens(80, 8) <= 16384
    # Weights, each block's input and two copies of the logits are the least that verl holds.
    assert 7.6e9 * 4 / 4 + tokens(24, 4) * (28 * 3584 + 2 * 152064) * 4 < 24 * 2**30
    facts = Facts(Path("/out"), 3, 2, longest_prompt=10, tokens_that_fit=999)
    for changes, budget, recomputes in [
        ({}, 999, "true"),
        ({"max_tokens": 2000}, 2010, "true"),
        ({"max_tokens_per_gpu": 5000, "gradient_checkpointing": False}, 5000, "false"),
    ]:
        assert set(build_overrides(settings(**changes), facts)) >= {
            f"actor_rollout_ref.actor.ppo_max_token_len_per_gpu={budget}",
            f"actor_rollout_ref.model.enable_gradient_checkpointing={recomputes}",
        }


def test_reward_type_picks_the_maths_reward():
    from training_hub.rewards import math_equivalence
    from training_hub.workers.transport import resolve

    chosen = settings(reward_fn=None, reward_type="math")
    assert resolve(chosen.reward_fn) is math_equivalence
    assert not chosen.scores_tool_calls


def test_ground_truths_of_mixed_types_fit_one_parquet_file(tmp_path):
    prompts = [Prompt([4, n], "why", truth, "custom", {}) for n, truth in enumerate(["a", 7, {"name": "f"}])]
    write_parquet(prompts, tmp_path / "train.parquet")

    rows = pq.read_table(tmp_path / "train.parquet").to_pylist()
    assert [row["reward_model"]["ground_truth"] for row in rows] == ["a", "7", '{"name": "f"}']
    assert rows[2]["extra_info"] == {"index": 2, "prompt_ids": [4, 2]}


def test_several_nodes_need_a_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with pytest.raises(ArgumentError, match="ray start"):
        choose_cluster(settings(nnodes=2))
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    assert choose_cluster(settings(nnodes=2, nproc_per_node=8)) == Cluster("auto", 2, 8, on_gpu=True, seed=42)


def test_no_usage_is_reported_and_only_our_own_ray_is_held_to_loopback():
    own, joined = (Cluster(address, 1, 1, True, 0).variables() for address in (None, "auto"))
    for variables in (own, joined):
        assert (variables["RAY_USAGE_STATS_ENABLED"], variables["VLLM_NO_USAGE_STATS"]) == ("0", "1")
    assert own["GLOO_SOCKET_IFNAME"] == "lo"
    assert "GLOO_SOCKET_IFNAME" not in joined


def test_a_cluster_without_room_is_refused():
    cluster = Cluster("auto", 2, 8, True, 0)
    cluster.require_room([{"GPU": 8, "CPU": 32}] * 2, storage_units=8)
    with pytest.raises(ArgumentError, match="8 GPUs and 24 CPUs free"):
        cluster.require_room([{"GPU": 8, "CPU": 64}, {"GPU": 8, "CPU": 16}], storage_units=8)


def test_a_ray_that_timed_out_as_it_started_is_tried_again_but_not_for_ever():
    def init(failures):
        if failures:
            raise Exception(failures.pop())

    slow = "The current node timed out during startup."
    start_ray(init, failures=[slow] * 2)
    for failures in ([slow] * 3, ["Another fault."]):
        with pytest.raises(Exception, match=failures[0]):
            start_ray(init, failures=failures)
