"""`training-hub chat`, with lines on its standard input."""

import io

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.data.templates import tokenizer_for
from tests.support.tiny import save_tiny
from training_hub.cli import main
from training_hub.commands.chat import plain
from training_hub.sampling.base import Completion
from training_hub.sampling.builtin import BuiltinSampler


def test_replies_are_those_of_generate_on_the_conversation_so_far(tiny_llama, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO("what is\n\nthis\n/clear\nthis\n"))
    assert main(["chat", tiny_llama, "--max-tokens", "4", "--system-prompt", "answer"]) == 0
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_llama), AutoTokenizer.from_pretrained(tiny_llama)

    def reply(*turns):
        roles = ("system", "user", "assistant", "user")
        messages = [{"role": role, "content": text} for role, text in zip(roles, ("answer", *turns), strict=False)]
        ids = torch.tensor([tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]])
        return tokenizer.decode(model.generate(ids, max_new_tokens=4)[0, ids.shape[1] :], skip_special_tokens=True)

    replies = [reply("what is"), reply("what is", reply("what is"), "this"), reply("this")]
    assert capsys.readouterr().out == "".join(f"{plain(text)}\n[cut off: raise --max-tokens]\n" for text in replies)


@pytest.mark.slow
def test_thinking_calls_and_results_are_shown(tmp_path, monkeypatch, capsys):
    tokenizer = tokenizer_for("qwen3")
    tokenizer.save_pretrained(save_tiny(tmp_path, vocab_size=len(tokenizer), max_position_embeddings=2048))
    call = '<tool_call>\n{"name": "add", "arguments": {"a": 20, "b": 22}}\n</tool_call>'
    script, prompts = [f"<think>\nAdd.\n</think>\n\n{call}", "<think>\nDone.\n</think>\n\nIt is \x1b[2J42."], []

    def scripted(_, requests, decoding):
        prompts.append(tokenizer.decode(requests[0].prompt))
        return [[Completion(tokenizer.encode(script.pop(0) + "<|im_end|>"), truncated=False)]]

    monkeypatch.setattr(BuiltinSampler, "sample", scripted)  # a random model calls no tool
    monkeypatch.setattr("sys.stdin", io.StringIO("20 and 22?\n"))
    assert main(["chat", str(tmp_path), "--tools", "tests.support.agents:add"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "[thinking] Add.",
        '[call] add({"a": 20, "b": 22})',
        "[result] 42",
        "[thinking] Done.",
        r"It is \x1b[2J42.",
    ]
    assert "<tool_response>\n42" in prompts[1]
