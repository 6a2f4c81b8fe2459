"""`make serving`: real servers give an export's greedy answers. EXPORT names one; by default one is trained here."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import requests
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.isolated import isolated, needs
from tests.support.runs import train_here
from tests.support.tiny import CHATML, chat
from training_hub.sampling.vllm.engine import EngineOptions

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # the converter takes only tokenizers that it knows
ASKED = [[{"role": "user", "content": text}] for text in ("Name a bird.", "Where is order 731?", "What is 2 + 3?")]
TOKENS, PORT = 12, 8080


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Its template has a variable, which no request sets."""
    if "EXPORT" in os.environ:
        return os.environ["EXPORT"]
    folder = tmp_path_factory.mktemp("serving")
    template = folder / "template.jinja"
    template.write_text("{% if brief %}{{ '<|im_start|>system\nBe brief.<|im_end|>\n' }}{% endif %}" + CHATML)
    rows = [chat("Name a bird.", "Arr, a parrot."), chat("Name a fish.", "Arr, a shark.")]
    settings = {"data_path": rows, "chat_tmpl_path": template, "chat_template_kwargs": {"brief": True}}
    return train_here("lora_sft", MODEL, folder / "run", 4, learning_rate=2e-3, **settings)["checkpoint_path"]


@pytest.fixture(scope="module")
def expected(export):
    """The length of each prompt, and its answer."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(export), AutoTokenizer.from_pretrained(export)
    variables = json.loads(Path(export, "training_record.json").read_bytes())["settings"]["chat_template_kwargs"] or {}
    found = []
    for messages in ASKED:
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, **variables)["input_ids"]
        answer = model.generate(torch.tensor([ids]), max_new_tokens=TOKENS, do_sample=False)[0, len(ids) :]
        found.append([len(ids), tokenizer.decode(answer, skip_special_tokens=True)])
    return found


def ask_vllm(export):
    options = EngineOptions(export, "float32", max_length=128, on_gpu=False, memory_share=0.2, cache_bytes=2**26)
    os.environ.update(options.environment(), VLLM_ENABLE_V1_MULTIPROCESSING="0")
    from vllm import LLM, SamplingParams

    served = LLM(**options.arguments() | {"skip_tokenizer_init": False, "generation_config": "auto"})
    outputs = served.chat(ASKED, SamplingParams(temperature=0, max_tokens=TOKENS))
    return [(len(each.prompt_token_ids), each.outputs[0].text) for each in outputs]


def ask_llama_cpp(gguf):
    address = f"http://127.0.0.1:{PORT}"
    options = [
        "--jinja",
        "--host",
        "127.0.0.1",
        "--port",
        str(PORT),
        "-c",
        "256",
        "-t",
        "1",
        "-ctk",
        "f32",
        "-ctv",
        "f32",
    ]
    with subprocess.Popen(["llama-server", "-m", gguf, *options]) as server, requests.Session() as session:
        session.trust_env = False
        try:
            while server.poll() is None:
                with contextlib.suppress(requests.ConnectionError):
                    if session.get(f"{address}/health").ok:
                        break
                time.sleep(0.2)
            bodies = ({"messages": messages, "temperature": 0, "max_tokens": TOKENS} for messages in ASKED)
            replies = [session.post(f"{address}/v1/chat/completions", json=body).json() for body in bodies]
        finally:
            server.kill()
    return [(each["usage"]["prompt_tokens"], each["choices"][0]["message"]["content"]) for each in replies]


@needs("vllm")
def test_vllm(export, expected):
    assert isolated(ask_vllm, export) == expected


def test_llama_cpp(export, expected, tmp_path):
    converter = Path(os.environ.get("LLAMA_CPP", ""), "convert_hf_to_gguf.py")
    assert converter.is_file(), "Set LLAMA_CPP to a folder with llama.cpp's source, which has its converter."
    assert shutil.which("llama-server"), "Put llama.cpp's programs on PATH."
    gguf = str(tmp_path / "model.gguf")
    subprocess.run([sys.executable, converter, export, "--outfile", gguf, "--outtype", "f32"], check=True)
    assert isolated(ask_llama_cpp, gguf) == expected
