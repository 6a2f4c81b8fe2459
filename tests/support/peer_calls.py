"""The arguments of the five calls in the README of Red Hat's training_hub 0.11.2, with small sizes for GRPO."""

import training_hub
from tests.support.tiny import CHATML, chat, tiny_tokenizer, write_jsonl

SMALLER = {"num_iterations": 1, "group_size": 2, "max_tokens": 4}
CALLS = {
    "sft": (
        "sft",
        {
            "num_epochs": 3,
            "effective_batch_size": 8,
            "learning_rate": 1e-5,
            "max_seq_len": 256,
            "max_tokens_per_gpu": 1024,
        },
    ),
    "osft": (
        "osft",
        {
            "unfreeze_rank_ratio": 0.25,
            "effective_batch_size": 16,
            "max_tokens_per_gpu": 2048,
            "max_seq_len": 1024,
            "learning_rate": 5e-6,
        },
    ),
    "lora_sft": ("lora_sft", {"lora_r": 16, "lora_alpha": 32, "num_epochs": 3, "learning_rate": 2e-4}),
    "grpo": ("grpo", {"n_gpus": 2, **SMALLER}),
    "art": ("lora_grpo", {"backend": "art", "lora_r": 32, "lora_alpha": 64, **SMALLER}),
    "verl": ("lora_grpo", {"backend": "verl", "n_gpus": 1, **SMALLER}),
}
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}
SHOWS_TOOLS = "{% if tools %}{{ '<|im_start|>system\n' + (tools | tojson) + '<|im_end|>\n' }}{% endif %}" + CHATML


def run_peer_call(name, model, folder):
    """`model` is a folder of the test's own: its tokenizer is replaced by one whose template shows tools."""
    call, arguments = CALLS[name]
    tiny_tokenizer(SHOWS_TOOLS).save_pretrained(model)
    if "grpo" in call:
        rows = [
            {"question": f"add {n}", "tools": [TOOL], "target_tool_name": "add", "target_arguments": {"a": n}}
            for n in range(4)
        ]
    else:
        rows = [chat(f"what is {n}", f"the answer is {n}") for n in range(16)]
    paths = {"data_path": str(write_jsonl(folder / "data.jsonl", rows)), "ckpt_output_dir": str(folder / "output")}
    return dict(getattr(training_hub, call)(model_path=str(model), **paths, **arguments))
