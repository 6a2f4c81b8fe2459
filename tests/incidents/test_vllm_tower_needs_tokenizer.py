from tests.support.isolated import isolated, needs
from tests.support.runs import train_here
from tests.support.tiny import read_jsonl
from tests.support.vllm_bench import save_with_tower


def train(folder):
    train_here("grpo", save_with_tower(folder / "model"), folder / "out", 2, sampler="vllm", learning_rate=0.02)


@needs("vllm")
def test_a_model_with_a_vision_tower_is_sampled_without_a_tokenizer(tmp_path):
    isolated(train, tmp_path)
    assert [0 < row["sampler_gap"] < 1e-4 for row in read_jsonl(tmp_path / "out/training_metrics.jsonl")] == [True] * 2
