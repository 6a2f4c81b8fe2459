"""Our loss and gradient against TRL's GRPOTrainer, on the completions that TRL sampled."""

import copy
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from hub_compat.versions import activation_checkpointing
from tests.support.oracles import assert_close, gradient, lively_model, logprobs_alone
from tests.support.tiny import tiny_tokenizer
from training_hub.models.batching import Budget
from training_hub.models.logprobs import Example
from training_hub.rl.loss import Episode, Objective, Policy, group_advantages
from training_hub.settings.grpo import GrpoSettings
from training_hub.trainer.ranks import Ranks

GROUP, MAX_TOKENS, TEMPERATURE = 4, 9, 0.8
REWARDS = [0.0, 1.0, 0.25, 1.0, 0.5, 0.5, 0.5, 0.5, 2.0, -1.0, 0.0, 0.0]
PROMPTS = ["what is the answer", "this", "the question is this"]


def nudge(model, size, seed):
    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += size * torch.randn_like(parameter)


def held(model, reference=None):
    return SimpleNamespace(module=model, ranks=Ranks(), lora=None, autocast=nullcontext, frozen_copy=lambda: reference)


def our_update(model, episodes, objective):
    policy = Policy(held(model), GrpoSettings.model_construct(temperature=TEMPERATURE))
    policy.objective = objective
    return policy.loss_of(episodes)


def whole_loss(update, model, max_tokens=4096):
    return sum(loss(model) for loss in update.micro_losses(Budget(max_tokens, 32)))


@pytest.mark.skipif(not hasattr(GRPOConfig, "use_bias_correction_kl"), reason="older trl has no DAPO loss to compare")
@pytest.mark.parametrize(
    ("loss_type", "beta", "controls"),
    [
        *((loss_type, beta, {}) for loss_type in ("grpo", "dapo", "dr_grpo") for beta in (0.0, 0.3)),
        *((loss_type, 0.0, {"mask_truncated_completions": True}) for loss_type in ("grpo", "dapo", "dr_grpo")),
        ("grpo", 0.3, {"importance_sampling_level": "sequence", "epsilon": 0.01, "epsilon_high": 0.02}),
        ("cispo", 0.3, {"epsilon_high": 1.1}),
        ("cispo", 0.0, {"epsilon_high": 1.01, "importance_sampling_level": "sequence"}),
        ("dr_grpo", 0.3, {"entropy_coef": 0.5}),
        ("dapo", 0.0, {"entropy_coef": 0.5, "mask_truncated_completions": True}),
        ("dapo", 0.0, {"top_k": 20, "top_p": 0.9, "min_p": 0.01}),
    ],
    ids=str,
)
def test_loss_and_gradient_match_trl(tmp_path, loss_type, beta, controls):
    if not all(hasattr(GRPOConfig, name) for name in controls):
        pytest.skip("this trl lacks the control")
    controls = {"epsilon_high": 0.15} | ({} if loss_type == "cispo" else {"epsilon": 0.1}) | controls
    ours = lively_model("llama")
    with torch.no_grad():  # makes the end of turn likely, so that lengths differ
        ours.model.embed_tokens.weight += 0.15
        ours.lm_head.weight[2] += 0.15
    ours.save_pretrained(tmp_path / "start")
    reference, scale = copy.deepcopy(ours), loss_type != "dr_grpo"
    config = GRPOConfig(
        tmp_path,
        per_device_train_batch_size=len(REWARDS),
        num_generations=GROUP,
        max_completion_length=MAX_TOKENS,
        temperature=TEMPERATURE,
        loss_type=loss_type,
        scale_rewards="group" if scale else "none",
        beta=beta,
        num_iterations=2,
        **controls,
        use_cpu=True,
        bf16=False,
        report_to=[],
        **activation_checkpointing(GRPOConfig, False),
    )
    rows = [{"prompt": prompt} for prompt in PROMPTS for _ in range(GROUP)]
    trainer = GRPOTrainer(
        str(tmp_path / "start"),
        lambda completions, **_: REWARDS,
        config,
        train_dataset=Dataset.from_list(rows),
        processing_class=tiny_tokenizer(),
    )
    theirs = trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    for model in (ours, theirs):
        nudge(model, 0.02, seed=1)
    batch = trainer._generate_and_score_completions(rows)

    advantages = [a for at in range(0, 12, GROUP) for a in group_advantages(REWARDS[at : at + GROUP], scale=scale)]
    assert_close(torch.tensor(advantages), batch["advantages"].flatten())
    prompts = [ids[mask.bool()].tolist() for ids, mask in zip(batch["prompt_ids"], batch["prompt_mask"], strict=True)]
    completions = [ids[: ids.index(2) + 1] if 2 in ids else ids for ids in batch["completion_ids"].tolist()]
    assert len(set(map(len, completions))) > 1
    given = {"loss_type": loss_type, "beta": beta, "max_tokens": MAX_TOKENS, "temperature": TEMPERATURE, **controls}
    settings = GrpoSettings.parse({"model_path": "m", "ckpt_output_dir": "o", **given})
    episodes = [
        Episode(Example.of(p, c), a, masked=settings.mask_truncated_completions and c[-1] != 2)
        for p, c, a in zip(prompts, completions, advantages, strict=True)
    ]
    update = Policy(held(ours, reference), settings).loss_of(episodes)

    for later_pass in (False, True):
        if later_pass:
            for model in (ours, theirs):
                nudge(model, 0.01, seed=2)
        actual, expected = whole_loss(update, ours), trainer._compute_loss(theirs, batch)
        assert actual.item() == pytest.approx(expected.item(), abs=1e-5)
        assert_close(gradient(ours, actual), gradient(theirs, expected))
        assert (update.figures()["clip_fraction"] > 0) == later_pass


EPISODES = [
    Episode(Example.of([5, 6, 7, group], [10 + member] * (member + 1)), advantage)
    for group in (8, 9)
    for member, advantage in enumerate([1.0, 0.0, -0.3, -0.7])
]


@pytest.mark.parametrize("loss_type", ["grpo", "dapo", "dr_grpo"])
def test_micro_batches_do_not_change_the_gradient(loss_type):
    model = lively_model("llama")
    one, many = (our_update(model, EPISODES, Objective(loss_type, 4)) for _ in range(2))
    assert len(one.micro_losses(Budget(4096, 32))) == 1
    assert len(many.micro_losses(Budget(1, 32))) == 6  # the two with no advantage are skipped
    assert_close(gradient(model, whole_loss(many, model, 1)), gradient(model, whole_loss(one, model)), 1e-5)


def test_another_samplers_logprobs_weight_each_token_up_to_a_cap():
    model, example = lively_model("llama"), Example.of([5, 6], [7, 8, 9])
    logprobs = logprobs_alone(model, example, TEMPERATURE)
    ratios = torch.tensor([0.5, 1.5, 10.0])
    episode = Episode(example, 1.0, (logprobs - ratios.log()).tolist())
    update = our_update(model, [episode], Objective("dapo", 3, importance_cap=2.0))
    expected = gradient(model, -(logprobs * torch.tensor([0.5, 1.5, 2.0])).mean())
    assert_close(gradient(model, whole_loss(update, model)), expected)


def test_a_pass_that_is_given_up_and_cut_anew_leaves_no_trace():
    results = []
    for gives_up in (False, True):
        model, reference = lively_model("llama"), lively_model("llama")
        nudge(reference, 0.01, seed=1)
        settings = GrpoSettings.model_construct(temperature=TEMPERATURE, beta=0.3)
        update = Policy(held(model, reference), settings).loss_of(EPISODES)
        whole_loss(update, model)
        nudge(model, 0.02, seed=2)
        if gives_up:
            update.micro_losses(Budget(4096, 32))[0](model)
        results.append((gradient(model, whole_loss(update, model, 6 if gives_up else 4096)), update.figures()))
    assert_close(results[1][0], results[0][0])
    assert results[1][1] == pytest.approx(results[0][1], rel=1e-3)


def test_the_pass_that_replaces_a_first_one_sets_the_old_logprobs():
    model = lively_model("llama")
    update = our_update(model, EPISODES, Objective("dapo", 4))
    update.micro_losses(Budget(4096, 32))[0](model)
    nudge(model, 0.05, seed=2)  # as 16 bits round another cut differently
    whole_loss(update, model, 6)
    assert update.figures()["clip_fraction"] == 0
