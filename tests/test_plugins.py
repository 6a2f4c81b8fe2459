import pytest

import training_hub as th
from training_hub import plugins
from training_hub.settings.calls import parse_call

PLUGIN = """
from training_hub import Algorithm, Backend

class Echo(Backend):
    def execute_training(self, algorithm_params):
        return algorithm_params

class Twice(Algorithm):
    def __init__(self, backend): self.backend = backend
    def train(self, **kwargs): return [self.backend.execute_training(kwargs)] * 2
    def get_required_params(self): return {}
    def get_optional_params(self): return {}
"""
ENTRY_POINTS = """
[training_hub.algorithms]
twice = some_plugin:Twice
[training_hub.backends]
twice.echo = some_plugin:Echo
sft.echo = some_plugin:Echo
sft.broken = no_such_module:Nothing
"""


@pytest.fixture
def installed_plugin(tmp_path, monkeypatch):
    (tmp_path / "some_plugin.py").write_text(PLUGIN)
    (tmp_path / "some_plugin-1.dist-info").mkdir()
    (tmp_path / "some_plugin-1.dist-info/METADATA").write_text("Name: some-plugin\nVersion: 1\n")
    (tmp_path / "some_plugin-1.dist-info/entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)


def test_another_package_adds_algorithms_and_backends(installed_plugin):
    assert th.AlgorithmRegistry.list_backends("sft") == ["builtin", "transformers", "trl", "broken", "echo"]
    assert th.create_algorithm("twice").train(a=1) == [{"a": 1}] * 2
    assert th.sft("m", "d", "o", backend="echo", own=1) == {
        "model_path": "m",
        "data_path": "d",
        "ckpt_output_dir": "o",
        "own": 1,
    }
    with pytest.raises(ValueError, match="no_such_module"):
        th.sft(backend="broken")


def test_a_registered_backend_can_be_named(monkeypatch):
    class Mine(th.Backend):
        def execute_training(self, algorithm_params):
            return algorithm_params["group_size"]

    monkeypatch.setattr(th.AlgorithmRegistry, "_backends", dict(th.AlgorithmRegistry._backends))
    th.AlgorithmRegistry.register_backend("grpo", "mine", Mine)
    assert th.grpo(backend="mine", group_size=3) == 3


@pytest.mark.parametrize(("call", "theirs"), [("sft", "instructlab-training"), ("osft", "mini-trainer")])
def test_the_peers_backends_map_to_ours_with_a_notice(call, theirs, monkeypatch, caplog):
    monkeypatch.setattr(plugins, "run_call", lambda name, arguments: (name, arguments["backend"]))
    assert getattr(th, call)(backend=theirs) == (call, "builtin")
    assert f"{theirs!r} runs on 'builtin'" in caplog.text


def test_unknown_names_list_the_choices():
    with pytest.raises(ValueError, match="Choose among: builtin, transformers, trl"):
        th.sft(backend="art")
    with pytest.raises(ValueError, match="lora_grpo"):
        th.create_algorithm("dpo")
    assert th.AlgorithmRegistry.list_backends("dpo") == []


def test_parameters_come_from_the_settings():
    algorithm = th.create_algorithm("osft")
    assert set(algorithm.get_required_params()) == {"model_path", "data_path", "ckpt_output_dir", "unfreeze_rank_ratio"}
    assert algorithm.get_optional_params()["learning_rate"] is float


@pytest.mark.parametrize(
    ("algorithm", "backend", "expected"),
    [
        (th.SFTAlgorithm, th.InstructLabTrainingSFTBackend, ("sft", "builtin")),
        (th.OSFTAlgorithm, th.MiniTrainerOSFTBackend, ("osft", "builtin")),
        (th.LoRASFTAlgorithm, th.UnslothLoRABackend, ("lora_sft", "builtin")),
        (th.LoRAGRPOAlgorithm, th.ARTLoRAGRPOBackend, ("lora_grpo", "art")),
        (th.LoRAGRPOAlgorithm, th.VeRLLoRAGRPOBackend, ("lora_grpo", "verl")),
    ],
)
def test_red_hats_backend_classes(algorithm, backend, expected, monkeypatch):
    monkeypatch.setattr(plugins, "run_call", lambda call, arguments: (call, arguments["backend"]))
    assert algorithm(backend=backend()).train(model_path="model") == expected
    with pytest.raises(th.TrainingHubError, match="not grpo"):
        th.GRPOAlgorithm(backend())


def test_what_is_left_out_says_so():
    with pytest.raises(ImportError, match="left out"):
        from training_hub import ITSRollout  # noqa: F401
    with pytest.raises(AttributeError, match="left out"):
        th.gepa()
    with pytest.raises(th.TrainingHubError, match="left out"):
        th.create_algorithm("gepa")


def test_red_hats_arguments_for_memory_and_checkpoints():
    given = {"model_path": "m", "data_path": "d", "ckpt_output_dir": "o", "unfreeze_rank_ratio": 0.5}
    theirs, said = {"keep_last_checkpoint_only": True, "osft_memory_efficient_init": True}, []
    settings = parse_call("osft", given | theirs | {"checkpoint_at_epoch": True}, said.append)
    assert (settings.save_total_limit, settings.checkpoint_at_epoch) == (1, False)
    assert [text.split()[0] for text in said] == ["osft_memory_efficient_init", "keep_last_checkpoint_only"]
    assert parse_call("osft", given | {"keep_last_checkpoint_only": False}, said.append).save_total_limit == 2
    best = {"save_best_val_loss": True, "val_loss_improvement_threshold": 0.01, "validation_split": 0.1}
    assert parse_call("osft", given | best, said.append).keep_best
    assert said[-1].startswith("val_loss_improvement_threshold has no effect")
