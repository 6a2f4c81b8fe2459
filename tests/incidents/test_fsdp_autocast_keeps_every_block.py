import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from tests.support.tiny import save_tiny
from training_hub.settings.sft import SftSettings
from training_hub.trainer.model import TrainableModel
from training_hub.trainer.ranks import Ranks

WIDTH, INNER = 32, 48


class Copies(TorchDispatchMode):
    """Watches the 16-bit copies that are made of the MLPs' matrices."""

    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function is torch.ops.aten._to_copy.default and sorted(result.shape) == [WIDTH, INNER]:
            self.made.append(StorageWeakRef(result.untyped_storage()))
        return result

    def alive(self):
        return sum(not copy.expired() for copy in self.made)


@pytest.fixture
def process_group(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("checkpointing", [False, True])
def test_no_block_is_left_whole_after_its_forward_pass(tmp_path, process_group, checkpointing):
    start = save_tiny(tmp_path / "model", num_hidden_layers=4, hidden_size=WIDTH, intermediate_size=INNER)
    settings = SftSettings(
        model_path=start, ckpt_output_dir="-", data_path=[], bf16=True, gradient_checkpointing=checkpointing
    )
    trained = TrainableModel(settings, Ranks(), warn=print)
    trained.sharded = True  # one rank is enough to go through FSDP2
    trained.load(lambda: None, resuming=False)
    ids = torch.arange(6)[None]
    with trained.autocast(), Copies() as copies:
        loss = trained.module.train()(ids, labels=ids, use_cache=False).loss
        assert copies.alive() == 0, "every block is held whole"
    loss.backward()
    assert {(weight.dtype, weight.grad.dtype) for weight in trained.module.parameters()} == {(torch.float32,) * 2}
