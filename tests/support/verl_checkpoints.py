"""A checkpoint as verl's own checkpoint manager writes it, and what its merger and our export make of it."""

import os
from types import SimpleNamespace

from tests.support.tiny import save_tiny, tiny_tokenizer


def merge_both_ways(folder, lora):
    """The largest error in the weights of verl's merged model, and in those of our export."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    import torch
    from safetensors.torch import load_file
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from verl.model_merger.base_model_merger import ModelMergerConfig
    from verl.model_merger.fsdp_model_merger import FSDPModelMerger
    from verl.utils.checkpoint.fsdp_checkpoint_manager import FSDPCheckpointManager

    from training_hub.backends.verl.state import read_model
    from training_hub.models import export
    from training_hub.models.lora import add_adapter, lora_config
    from training_hub.models.source import SourceModel

    source, saved = SourceModel(save_tiny(folder / "model")), folder / "actor"
    adapter = lora_config(source.outline, None, r=4, lora_alpha=8) if lora else None

    def trained():
        torch.manual_seed(0)
        model = add_adapter(source.load(torch.float32), adapter) if lora else source.load(torch.float32)
        for parameter in model.parameters():
            parameter.data += parameter.requires_grad * (0.1 if lora else 1e-3) * torch.randn_like(parameter)
        return model

    true = (trained().merge_and_unload() if lora else trained()).state_dict()
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    sharded = fully_shard(trained(), mesh=init_device_mesh("cpu", (1,), mesh_dim_names=("fsdp",)))
    contents = {"save_contents": ["model"], "load_contents": ["model"]}
    FSDPCheckpointManager(sharded, processing_class=tiny_tokenizer(), checkpoint_config=contents).save_checkpoint(saved)
    torch.distributed.destroy_process_group()

    paths = {"local_dir": saved, "hf_model_config_path": saved / "huggingface", "target_dir": folder / "theirs"}
    FSDPModelMerger(ModelMergerConfig("merge", "fsdp", **{k: str(v) for k, v in paths.items()})).merge_and_save()
    ours = read_model(saved, SimpleNamespace(source=source, lora=adapter))
    if lora:
        export.save_adapter(ours, folder / "adapter", source)
        ours = export.merge_adapter(folder / "adapter", source).model
    merged = load_file(folder / "theirs/model.safetensors"), ours.state_dict()
    return [max((weights[name].float() - true[name]).abs().max().item() for name in true) for weights in merged]
