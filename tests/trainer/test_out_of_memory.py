import traceback

import pytest
import torch

from tests.support.devices import scarce_memory
from tests.support.runs import largest_difference, next_token_loss, train_here
from training_hub.errors import TrainingError
from training_hub.sampling.base import Draws
from training_hub.settings.sft import SftSettings
from training_hub.supervisor.failures import is_out_of_memory, raised_error
from training_hub.trainer.gradients import Gradients
from training_hub.trainer.model import TrainableModel
from training_hub.trainer.ranks import Ranks


@pytest.mark.parametrize(
    ("call", "in_backward", "changes"), [("osft", True, {}), ("lora_grpo", False, {"beta": 0.1, "num_passes": 2})]
)
def test_the_step_is_done_again_with_the_same_result(tiny_llama, tmp_path, call, in_backward, changes):
    ample = train_here(call, tiny_llama, tmp_path / "ample", 2, eps=1e-4, **changes)
    with scarce_memory(60, in_backward=in_backward):
        scarce = train_here(call, tiny_llama, tmp_path / "scarce", 2, eps=1e-4, **changes)
    assert any("instead of 4096" in warning for warning in scarce["warnings"])
    assert scarce["loss_history"] == pytest.approx(ample["loss_history"], abs=1e-5)
    assert largest_difference(scarce["checkpoint_path"], ample["checkpoint_path"]) < 1e-6
    assert largest_difference(scarce["checkpoint_path"], tiny_llama) > 1e-5


def test_where_halving_cannot_help_it_says_what_does(tiny_llama, tmp_path, monkeypatch):
    with scarce_memory(5), pytest.raises(TrainingError, match=r"one sequence.*gradient_checkpointing.*max_seq_len"):
        train_here("sft", tiny_llama, tmp_path)
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda _: torch.empty(2**50))
    with pytest.raises(TrainingError, match=r"optimiser's state ran out of memory.*LoRA"):
        train_here("sft", tiny_llama, tmp_path)


def test_a_sharded_step_is_not_done_again(tiny_llama, tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model = TrainableModel(SftSettings(model_path=tiny_llama, ckpt_output_dir="-", data_path=[]), Ranks(), print)
        model.sharded = True  # one rank is enough to go through FSDP2
        model.load(lambda: None, resuming=False)
        loss = next_token_loss(model.module).of([{"input_ids": [5] * 9, "labels": [5] * 9}])
        with scarce_memory(8), pytest.raises(TrainingError, match="Call again with max_tokens_per_gpu=2048"):
            Gradients(model, print).accumulate(loss, seed=0, scale=1)
    finally:
        torch.distributed.destroy_process_group()


def test_autocast_keeps_no_copy_of_a_checkpointed_block(tiny_llama, tmp_path):
    cached = set()

    def note(*_):
        if torch.is_grad_enabled():
            cached.add(torch.is_autocast_cache_enabled())

    with torch.nn.modules.module.register_module_forward_hook(note):
        train_here("sft", tiny_llama, tmp_path, 1, bf16=True, gradient_checkpointing=True)
    assert cached == {False}


def test_sampling_starts_again_in_less_room_with_the_same_result(tiny_llama, tmp_path, monkeypatch):
    ample, settle, failures = train_here("grpo", tiny_llama, tmp_path / "ample", 2), Draws.settle, [1, 2]

    def fail_twice(draws):
        settle(draws)
        if type(draws) is Draws and failures and failures.pop():
            raise torch.OutOfMemoryError("out of memory")

    monkeypatch.setattr(Draws, "settle", fail_twice)
    scarce = train_here("grpo", tiny_llama, tmp_path / "scarce", 2)
    assert sum("Sampling ran out of memory" in warning for warning in scarce["warnings"]) == 2
    assert largest_difference(scarce["checkpoint_path"], ample["checkpoint_path"]) == 0


def test_sampling_has_advice_of_its_own(tiny_llama, tmp_path, monkeypatch):
    def draw(*_):
        raise torch.OutOfMemoryError("out of memory")

    monkeypatch.setattr(Draws, "draw", draw)
    monkeypatch.setattr("training_hub.supervisor.failures.known_incidents", lambda _: "")
    with pytest.raises(torch.OutOfMemoryError) as caught:
        train_here("grpo", tiny_llama, tmp_path)
    report = {"classes": [], "message": "", "traceback": "".join(traceback.format_exception(caught.value))}
    assert "lower prompt_batch_size" in str(raised_error(report, "rank 0", "", name_it=False))


def test_other_errors_are_not_taken_for_it():
    assert is_out_of_memory(RuntimeError("MPS backend out of memory (MPS allocated: 17.54 GB"))
    assert not is_out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))
