"""Training calls run in the test's own process, which saves importing the libraries again for each."""

import importlib
import json
from pathlib import Path
from types import SimpleNamespace

from tests.support.rewards import letters
from tests.support.tiny import chat
from training_hub import TrainingHubCallback, dispatch
from training_hub.backends import ENGINES
from training_hub.supervisor.link import Link

CHATS = [chat(f"what is {n}" + " and this" * (n % 4), f"the answer {n}" + " is" * (n % 3)) for n in range(10)]
QUESTIONS = [{"question": f"question {n}" + " is" * n, "ground_truth": str(n)} for n in range(6)]


def small(call, model, output, steps=3, **changes):
    """The arguments of a short run."""
    arguments = {"model_path": model, "ckpt_output_dir": output, "learning_rate": 1e-3}
    if "grpo" in call:
        arguments |= {"data_path": QUESTIONS, "reward_fn": letters, "num_iterations": steps, "reward_workers": 1}
        arguments |= {"prompt_batch_size": 2, "group_size": 4, "max_tokens": 6}
    else:
        arguments |= {"data_path": CHATS, "max_steps": steps, "effective_batch_size": 4}
    return arguments | ({"unfreeze_rank_ratio": 0.25} if call == "osft" else {}) | changes


def slow(*cases):
    """Cases of a parametrised test that `make test` leaves to a slower target."""
    import pytest

    return [pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.slow) for case in cases]


class LocalLink(Link):
    def __init__(self, callbacks):
        super().__init__()
        self._dispatch = callbacks

    def ask(self, request):
        return self._dispatch(json.loads(json.dumps(request)))


def train_here(call, model, output, steps=3, **changes):
    spec, callbacks = dispatch.make_spec(call, small(call, model, output, steps, **changes))
    module, function = ENGINES[call][spec.settings.backend].target.split(":")
    stored = getattr(importlib.import_module(module), function)(spec, LocalLink(callbacks))
    return dispatch.located(stored, spec)


def next_token_loss(model):
    """The built-in SFT loss of a model that is in no run."""
    from training_hub.supervised.loss import NextTokenLoss
    from training_hub.trainer.ranks import Ranks

    trainable = SimpleNamespace(module=model, reshard=lambda: None)
    run, tokenizer = SimpleNamespace(ranks=Ranks.join()), SimpleNamespace(pad_token_id=0)
    return NextTokenLoss(SimpleNamespace(model=trainable, run=run, tokenizer=tokenizer))


class After(TrainingHubCallback):
    """Calls `action()` after one step, and may stop the run there."""

    def __init__(self, step, action=lambda: None, stop=False):
        self.step, self.action, self.stop = step, action, stop

    def on_step_end(self, context):
        if context.step == self.step:
            self.action()
            context.control.should_training_stop = self.stop


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def weights(folder):
    from safetensors.torch import load_file

    return load_file(Path(folder) / "model.safetensors")


def largest_difference(first, second):
    first, second = weights(first), weights(second)
    assert first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first)


def supervise_here(job):
    """Stands in for the supervisor of `evaluate` and `export`."""
    module, function = job.target.split(":")
    return json.loads(json.dumps(getattr(importlib.import_module(module), function)(job.payload, Link())))
