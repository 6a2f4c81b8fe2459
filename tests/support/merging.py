"""An adapter's merge and its checks, without a run."""

import ctypes
import gc
import re
import threading
from pathlib import Path

import torch
from peft import PeftModel

from tests.support.tiny import tiny_model
from training_hub.models import export
from training_hub.models.lora import add_adapter, lora_config
from training_hub.models.reload import Reload
from training_hub.models.source import SourceModel


def save_random_adapter(source, folder):
    adapted = add_adapter(source.load(torch.float32), lora_config(source.outline, None, r=2, lora_alpha=4))
    for weight in adapted.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.02)
    export.save_adapter(adapted, folder, source)


def export_with_checks(source, adapter, folder, dtype):
    reload = Reload(source.outline, source, [], lambda _: None, print)
    reload.expect_merge(adapter)
    merged = export.merge_adapter(adapter, source)
    reload.check_merge(merged)
    export.save_model(merged, folder, source, [2], dtype)
    del merged
    reload.check_model(folder, dtype)


def merge_in_blocks(start, folder):
    """The largest difference from PEFT's merge of the whole model."""
    source = SourceModel(start)
    save_random_adapter(source, folder / "adapter")
    export_with_checks(source, folder / "adapter", folder / "export", "float32")
    expected = PeftModel.from_pretrained(source.load(torch.float32), folder / "adapter").merge_and_unload().state_dict()
    found = SourceModel(str(folder / "export")).load(torch.float32).state_dict()
    return max((found[name].float() - value.float()).abs().max().item() for name, value in expected.items())


def peak_of_an_export(folder, model_type):
    """The most that the process's own memory grew by, over the float32 model's size. Mapped files don't count."""
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 512} if "moe" in model_type else {}
    model = tiny_model(model_type, hidden_size=512, intermediate_size=1536, num_hidden_layers=24, **experts)
    size = 4 * model.num_parameters()
    model.bfloat16().save_pretrained(folder / "start")
    del model
    source = SourceModel(str(folder / "start"))
    save_random_adapter(source, folder / "adapter")
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the export could hide in memory that was freed and not returned

    def own_memory():
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    seen, done = [own_memory()], threading.Event()

    def watch():
        while not done.wait(0.002):
            seen.append(own_memory())

    threading.Thread(target=watch, daemon=True).start()
    export_with_checks(source, folder / "adapter", folder / "export", "bfloat16")
    done.set()
    return (max(seen) - seen[0]) / size
