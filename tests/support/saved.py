"""Checkpoints as a library saves them, and edits to those."""

import json
from pathlib import Path


def edit_json(path, **changes):
    """Sets these top-level keys, and removes those given as None."""
    merged = json.loads(path.read_text(encoding="utf-8")) | changes
    kept = {key: value for key, value in merged.items() if value is not None or key not in changes}
    path.write_text(json.dumps(kept), encoding="utf-8")


def save_mxfp4(folder):
    """A tiny gpt-oss whose experts are random MXFP4 blocks."""
    import torch
    from safetensors.torch import save_file

    from tests.support.families import save_family
    from tests.support.runs import weights

    start = Path(save_family(folder, "gpt_oss", intermediate_size=32))
    stored = {name: value.clone() for name, value in weights(start).items()}
    for name in [name for name in stored if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = stored.pop(name).shape
        stored[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        stored[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 122, dtype=torch.uint8)
    save_file(stored, start / "model.safetensors")
    edit_json(start / "config.json", quantization_config={"quant_method": "mxfp4"})
    return start
