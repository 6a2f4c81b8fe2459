"""Our side of ART's own service. A stand-in replaces that service, which needs a GPU."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from tests.support.runs import largest_difference, small, train_here
from tests.support.tiny import read_jsonl
from training_hub.errors import ArgumentError, TrainingError
from training_hub.settings.grpo import GrpoSettings, LoraGrpoSettings

pytestmark = pytest.mark.usefixtures("art")
ADAPTER = "adapter_model.safetensors"


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        samples = [["token_id:70"] * length for length in range(1, request["n"] + 1)]
        choices = [
            {"finish_reason": "length", "logprobs": {"tokens": tokens, "token_logprobs": [-1.0] * len(tokens)}}
            for tokens in samples
        ]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": choices}).encode())


class StandInService:
    """A step adds its learning rate to every weight of the newest adapter."""

    def __init__(self, model_name, base_model, config, output_dir, temperature):
        engine = config["engine_args"]
        assert temperature == engine["override_generation_config"]["temperature"] == 0.7
        assert (engine["gpu_memory_utilization"], engine["logprobs_mode"]) == (0.45, "processed_logprobs")
        assert (config["peft_args"]["r"], config["init_args"]["load_in_4bit"]) == (4, False)
        self.checkpoints = Path(output_dir, "checkpoints")

    async def start_openai_server(self, config):
        self.server = ThreadingHTTPServer(("127.0.0.1", config["server_args"]["port"]), Completions)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        return self.server.server_address

    async def train(self, _tensors, config, *_):
        newest = max(self.checkpoints.iterdir())
        following = self.checkpoints / f"{int(newest.name) + 1:04d}"
        following.mkdir()
        weights = {name: value + config.learning_rate for name, value in load_file(newest / ADAPTER).items()}
        save_file(weights, following / ADAPTER)
        yield {"loss/train": 0.5, "sampler_gap": 0.06 * int(following.name)}

    def close(self):
        self.server.shutdown()


def length(completion_ids, completions, **_):
    return [len(ids) for ids in completion_ids]


def test_the_adapter_that_art_trains_is_resumed_and_exported(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.setattr("training_hub.backends.art.run.wants_unsloth", lambda _: True)
    monkeypatch.setattr("training_hub.backends.art.unsloth_service.TemperedService", StandInService)
    monkeypatch.setattr("training_hub.backends.art.unsloth.move_to_child_process", lambda service, **_: service)
    monkeypatch.setenv("IMPORT_UNSLOTH", "0")  # so that ART's change is undone
    settings = {"backend": "art", "lora_r": 4, "learning_rate": 0.01, "reward_fn": length}
    train_here("lora_grpo", tiny_llama, tmp_path, steps=1, **settings)
    result = train_here("lora_grpo", tiny_llama, tmp_path, steps=3, **settings)
    assert (result["loss_history"], result["reward_history"]) == ([0.5] * 3, [2.5] * 3)
    second_factors = [value for name, value in load_file(Path(result["adapter_path"], ADAPTER)).items() if "_B" in name]
    assert [value.mean().item() for value in second_factors] == pytest.approx([0.03] * 14)
    assert largest_difference(tiny_llama, result["checkpoint_path"]) > 1e-3
    with pytest.raises(TrainingError, match=r"at step 4 their logprobs differ by 0\.24"):
        train_here("lora_grpo", tiny_llama, tmp_path, steps=4, **settings)
    gaps = [row["sampler_gap"] for row in read_jsonl(tmp_path / "training_metrics.jsonl")]
    assert gaps == pytest.approx([0.06, 0.12, 0.18])


def test_unsloth_is_chosen_for_lora_on_a_gpu_only(monkeypatch):
    from training_hub.backends.art import unsloth

    def chosen(kind=LoraGrpoSettings, **changes):
        return unsloth.wants_unsloth(kind.parse(small("grpo", "m", "o", backend="art", **changes)))

    assert not chosen()
    with pytest.raises(ArgumentError, match=r'pip install "\.\[grpo-unsloth\]"'):
        chosen(art_service="unsloth")
    monkeypatch.setattr(unsloth.importlib.util, "find_spec", lambda _: True)
    monkeypatch.setattr(unsloth.torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(unsloth, "require_uv", lambda: None)
    assert (chosen(), chosen(GrpoSettings), chosen(art_service="builtin")) == (True, False, False)
    with pytest.raises(ArgumentError, match="can't apply loss_type"):
        chosen(loss_type="dapo")


def test_uv_is_asked_for_until_art_has_its_vllm_and_found_beside_python(tmp_path, monkeypatch):
    from training_hub.backends.art import unsloth

    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setenv("ART_VLLM_RUNTIME_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("ART_VLLM_RUNTIME_BIN", raising=False)
    monkeypatch.setattr(unsloth.sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(ArgumentError, match="pip install uv"):
        unsloth.require_uv()
    (tmp_path / "runtime").mkdir()
    (tmp_path / "runtime/install.json").touch()
    unsloth.require_uv()
    (tmp_path / "uv").touch(0o755)
    unsloth.require_uv()
    assert shutil.which("uv") == str(tmp_path / "uv")
