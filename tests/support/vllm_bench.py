"""A tiny model beside a real vLLM, with transformers' own logprobs as the oracle. Use it through `isolated`."""

from pathlib import Path

from tests.support.tiny import VOCAB_SIZE, save_tiny, tiny_model, tiny_tokenizer

# Several blocks of the prefix cache.
PROMPT = [3 + (7 * n) % 300 for n in range(140)]


def save_servable(folder):
    """The CPU kernels of the `vllm` environment take heads of size 64 only."""
    return save_tiny(folder, head_dim=64, initializer_range=0.1)


def save_with_tower(folder):
    """An Idefics3, which vLLM can import without torchvision. Its text model is that of `save_servable`."""
    from transformers import Idefics3Config, Idefics3ForConditionalGeneration

    text = tiny_model(head_dim=64, initializer_range=0.1).config
    sizes = {"hidden_size": 64, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 1}
    tower = sizes | {"image_size": 8, "patch_size": 4}
    config = Idefics3Config(text_config=text, vision_config=tower, image_token_id=VOCAB_SIZE - 1, pad_token_id=0)
    Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    tiny_tokenizer().save_pretrained(folder)
    return str(folder)


class Bench:
    def __init__(self, folder, *, lora, served=False, before_sampler=lambda model: model):
        import torch
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM

        from training_hub.sampling.vllm.engine import EngineOptions
        from training_hub.sampling.vllm.in_process import InProcess
        from training_hub.sampling.vllm.sampler import VllmSampler
        from training_hub.sampling.vllm.server import Server

        path = save_servable(Path(folder, "model"))
        self.model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
        trained = before_sampler(self.model)
        if lora:
            self.model = get_peft_model(trained, LoraConfig(r=4, target_modules=["q_proj", "v_proj", "down_proj"]))
        options = EngineOptions(path, "float32", 160, on_gpu=False, cache_bytes=2**24, lora_rank=4 if lora else None)
        self.beats = []
        beat = lambda: self.beats.append(1)  # noqa: E731
        self.engine = Server(options, beat, Path(folder, "log")) if served else InProcess(options, beat)
        self.version = 0
        self.sampler = VllmSampler(self.engine, options, self.model, Path(folder, "weights"), lambda: self.version)

    def nudge(self, announce=True):
        """Change every trained weight, as a step would."""
        import torch

        with torch.no_grad():
            for parameter in self.model.parameters():
                if parameter.requires_grad:
                    parameter.add_(0.05 * torch.randn_like(parameter))
        self.version += announce

    def sample(self, temperature=1.0, seeds=(1, 2, 3), stop_ids=()):
        from training_hub.sampling.base import Decoding, Request

        return self.sampler.sample([Request(PROMPT, seeds)], Decoding(6, temperature, stop_ids))[0]

    def gap(self, temperature=1.0):
        """The largest difference between vLLM's logprob of a token that it sampled, and the model's."""
        import torch

        gaps = []
        for completion in self.sample(temperature):
            with torch.no_grad():
                logits = self.model(input_ids=torch.tensor([PROMPT + completion.ids])).logits[0, len(PROMPT) - 1 : -1]
            true = torch.log_softmax(logits / temperature, -1)[range(len(logits)), completion.ids]
            gaps.append((true - torch.tensor(completion.logprobs)).abs().max().item())
        return max(gaps)


def gaps_after_syncs(folder, lora, temperature=1.0):
    bench = Bench(folder, lora=lora)
    gaps = [bench.gap(temperature)]
    for _ in range(2):
        bench.nudge()
        gaps.append(bench.gap(temperature))
    return gaps
