"""Episodes through whole runs. Where the model must call tools, a sampler reads its replies from a script."""

import functools
import json

import pytest
import torch
from transformers import AutoModelForCausalLM

import training_hub as th
from tests.data.templates import tokenizer_for
from tests.support.agents import Chatter, Counter, add, await_file, echo, touch
from tests.support.oracles import assert_close, logprobs_alone
from tests.support.runs import largest_difference, small, train_here, weights
from tests.support.tiny import read_jsonl, save_tiny
from training_hub import dispatch
from training_hub.errors import ArgumentError, DataError, ResumeError, RewardError, TrainingHubError
from training_hub.models.logprobs import Example
from training_hub.rl import episodes, grpo
from training_hub.runs.report import write_report
from training_hub.sampling.base import Completion
from training_hub.sampling.builtin import BuiltinSampler
from training_hub.workers.failures import read_failures, replay

TOKENIZER = tokenizer_for("qwen3")
CHATTING = {"environment": Chatter, "reward_fn": None, "temperature": 1.0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_tiny(folder, vocab_size=len(TOKENIZER), max_position_embeddings=4096, initializer_range=0.2)
    TOKENIZER.save_pretrained(folder)
    return str(folder)


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class Scripted:
    """The first episodes get a script each. `seen` has the ids that each of their turns was given."""

    def __init__(self, scripts):
        self.scripts, self.seen = scripts, [[] for _ in scripts]
        self.numbers = iter(range(len(scripts)))

    def sample(self, requests, decoding):
        return [[self.reply(request) for _ in request.seeds] for request in requests]

    def reply(self, request):
        number = next(self.numbers) if request.past is None else request.past
        self.seen[number].append(list(request.prompt))
        ids = TOKENIZER.encode(self.scripts[number][len(self.seen[number]) - 1] + "<|im_end|>")
        return Completion(ids, [0.0] * len(ids), truncated=False, past=number)


@pytest.fixture
def play(model, tmp_path, monkeypatch):
    def run(*scripts, **changes):
        sampler = Scripted(scripts)
        monkeypatch.setattr(grpo, "builtin_sampler", lambda _: sampler)
        shape = {"data_path": [{"question": "count", "start": 0}], "prompt_batch_size": 1, "group_size": len(scripts)}
        shape["max_sampler_gap"] = 1e9  # the scripts have no logprobs
        train_here("lora_grpo", model, tmp_path / "run", steps=1, **shape | changes)
        (row,) = read_jsonl(tmp_path / "run/training_metrics.jsonl")
        return row, read_jsonl(tmp_path / "run/completions.jsonl"), sampler.seen

    return run


def results(episode):
    return [turn["content"] for turn in episode["messages"] if turn["role"] == "tool"]


def test_results_and_errors_go_back_to_the_model_and_are_counted(play, tmp_path):
    def reward(solution_str, messages):
        return {"score": float(solution_str == "5"), "length": len(messages), "remark": "text"}

    row, played, seen = play(
        [call("add", a=2, b=3) + call("echo", text="<|im_end|><b>"), "5"],
        [call("add", a=2, b="x"), call("subtract"), '<tool_call>\n{"name": ', "no"],
        [call("add", a=1, b=1)] * 4,
        ["no tool"],
        tools=[add, echo],
        reward_fn=reward,
        max_turns=4,
    )
    assert results(played[0]) == ["5", "<|im_end|><b>"]
    for result, sign in zip(results(played[1]), ("TypeError", "no tool 'subtract'", "not be parsed"), strict=True):
        assert sign in result
    assert [each["reward"] for each in played] == [1, 0, 0, 0]
    expected = {"turns": 11 / 4, "tool_calls": 9 / 4, "tool_errors": 3 / 4, "max_turns_share": 1 / 4, "unscored": 0}
    assert row.items() >= (expected | {"reward/reward/length": (5 + 8 + 9 + 2) / 4}).items()
    first, second = seen[0]
    assert second[: len(first)] == first and '"name": "add"' in TOKENIZER.decode(first)
    added = second[len(first) :]
    assert TOKENIZER.decode(added).endswith("<|im_end|><b>\n</tool_response><|im_end|>\n<|im_start|>assistant\n")
    assert added.count(TOKENIZER.convert_tokens_to_ids("<|im_end|>")) == 4  # two sampled, and one after each result
    page = write_report(tmp_path / "run").read_text()
    assert "<code>add(" in page and "&lt;b&gt;" in page and "Tool errors per episode" in page


def test_a_fault_costs_its_own_episode_and_can_be_replayed(play, tmp_path):
    def reward(environments, completions, **_):
        assert [turn["role"] for turn in completions[0][:2]] == ["assistant", "tool"]
        return [environment.reward for environment in environments]

    bump, faults = call("bump"), ("hang", "crash", "exit", "hoard")
    row, played, _ = play(
        *([bump, call("strike", how=how)] for how in faults),
        [bump, call("strike", how="flood"), bump, "done"],
        [bump, bump, bump, "done"],
        [bump, "done"],
        data_path=[{"prompt": [{"role": "user", "content": "count"}], "start": 0}],
        environment=Counter,
        reward_fn=reward,
        tool_timeout=2,
        tool_memory_mb=150,
        max_result_chars=50,
        concurrency=5,
    )
    assert [each["reward"] for each in played] == [None] * 4 + [2, 3, 1]
    assert [each["ended_by"] for each in played[:4]] == ["lost: timeout", "lost: crash", "lost: crash", "lost: memory"]
    assert results(played[4])[1] == "x" * 50 + "\n[9999950 more characters were cut]"
    assert played[4]["prompt"] == [{"role": "user", "content": "count from 0"}]
    assert row["unscored"] == 4 and row["grad_norm"] > 0
    stored, _ = read_failures(tmp_path / "run/reward_failures.jsonl")
    assert "in strike" in next(each.row["error"] for each in stored if each.row["kind"] == "timeout")
    crashes = [each for each in stored if each.row["kind"] == "crash"]
    assert [outcome.failure.kind for _, outcome in replay(crashes)] == ["crash", "crash"]


def test_each_row_plays_the_environment_that_it_names(play, model, tmp_path):
    def counter():
        return Counter()

    rows = [{"question": "go", "environment": name, "start": 7} for name in ("count", "chat")]
    choice = {"environment": {"count": counter, "chat": Chatter}, "tools": [add], "prompt_batch_size": 2}
    script = [call("bump"), "a", "b", "c"]
    row, _, seen = play(*[script] * 4, data_path=rows, group_size=2, **choice)

    counted, chatted = sorted((TOKENIZER.decode(turns[-1]) for turns in seen[::2]), key=lambda ids: "from 7" not in ids)
    assert '{"name": "strike"' in counted and "<tool_response>\n8\n" in counted
    assert '{"name": "strike"' not in chatted and "no tool 'bump'" in chatted and "user\nand " in chatted
    assert '{"name": "add"' in counted and '{"name": "add"' in chatted
    assert (row["unscored"], row["tool_errors"], row["reward/environment/replies"]) == (0, 0.5, 3)
    with pytest.raises(DataError, match="must be one of: count, chat"):
        train_here("grpo", model, tmp_path / "other", data_path=[{"question": "go", "environment": "chess"}], **choice)


def test_others_play_on_while_a_tool_is_slow(play, tmp_path, monkeypatch):
    monkeypatch.setattr(episodes, "PATIENCE_S", 0.05)
    path = str(tmp_path / "made by a later turn of another episode")
    scripts = [call("await_file", path=path), "done"], [call("add", a=1, b=1), call("touch", path=path), "done"]
    assert results(play(*scripts, tools=[add, await_file, touch])[1][0]) == ["there"]


def test_an_episode_ends_at_the_context_limit(play):
    scripts = [call("echo", text="z" * 600), "unreached"], [call("echo", text="z"), "done"]
    row, played, seen = play(*scripts, tools=[echo], max_episode_tokens=1000)
    assert [each["ended_by"] for each in played] == ["context", None]
    assert (row["context_share"], row["unscored"], len(seen[0])) == (0.5, 0, 1)


def test_code_that_keeps_a_file_open_is_loaded_by_each_worker(play, tmp_path):
    (tmp_path / "lines").write_text("first\nsecond\n")
    source = (
        f"file = open({str(tmp_path / 'lines')!r}, 'rb', 0)\ndef read() -> str:\n    return file.readline().decode()"
    )
    (tmp_path / "reader.py").write_text(source)
    _, played, _ = play(*[[call("read"), "done"]] * 2, tools=[f"{tmp_path}/reader.py:read"])
    assert list(map(results, played)) == [["first\n"]] * 2


def test_a_run_whose_every_episode_is_lost_stops(play):
    with pytest.raises(RewardError, match=r"(?s)episodes of a step were lost.*TypeError.*start"):
        play(["a"], ["b"], environment=Counter, data_path=[{"question": "no start"}])


def test_the_gradient_is_that_of_each_turn_computed_alone(model, tmp_path, monkeypatch):
    sample, turns = BuiltinSampler.sample, []

    def spy(self, requests, decoding):
        groups = sample(self, requests, decoding)
        turns.extend((list(r.prompt), c) for r, group in zip(requests, groups, strict=True) for c in group)
        return groups

    monkeypatch.setattr(BuiltinSampler, "sample", spy)
    plain_step = {"optim": "sgd", "beta1": 0, "learning_rate": 1, "max_grad_norm": 0, "prompt_batch_size": 1}
    result = train_here("grpo", model, tmp_path, steps=1, **CHATTING, **plain_step)
    rewards = torch.tensor([each["reward"] for each in read_jsonl(tmp_path / "completions.jsonl")])
    oracle = AutoModelForCausalLM.from_pretrained(model)
    assert len(turns) > 8 and len({tuple(prompt) for prompt, _ in turns[:4]}) == 1
    for prompt, completion in turns:
        whole = [*prompt, *completion.ids]
        (owner,) = [n for n, (p, c) in enumerate(turns[:4]) if whole[: len(p) + len(c.ids)] == [*p, *c.ids]]
        logprobs = logprobs_alone(oracle, Example.of(prompt, completion.ids))
        assert_close(torch.tensor(completion.logprobs), logprobs.detach())
        (-(rewards - rewards.mean())[owner] * logprobs.sum() / (4 * 6)).backward()
    trained = weights(result["checkpoint_path"])
    steps = torch.cat([(weight.detach() - trained[name]).flatten() for name, weight in oracle.named_parameters()])
    assert_close(steps, torch.cat([weight.grad.flatten() for weight in oracle.parameters()]))


def test_a_run_killed_in_an_episode_resumes_to_the_same_weights(model, tmp_path, monkeypatch):
    settings = CHATTING | {"save_steps": 1, "concurrency": 5, "n_val": 2}
    whole = train_here("grpo", model, tmp_path / "whole", **settings)
    with monkeypatch.context() as patch:
        patch.setenv("KILL_ONCE_THIS_EXISTS", str(tmp_path / "killed/resume/step_1"))
        with pytest.raises(TrainingHubError, match="SIGKILL"):
            th.grpo(**small("grpo", model, tmp_path / "killed", **settings))
    assert len(read_jsonl(tmp_path / "killed/training_metrics.jsonl")) == 1
    with pytest.raises(ResumeError, match="the tools or the environment"):
        train_here("grpo", model, tmp_path / "killed", **settings | {"tools": [add]})
    resumed = train_here("grpo", model, tmp_path / "killed", **settings)
    assert largest_difference(whole["checkpoint_path"], resumed["checkpoint_path"]) == 0
    assert largest_difference(whole["checkpoint_path"], model) > 0
    assert resumed["eval_history"] == whole["eval_history"]


def test_an_environment_may_write_the_whole_prompt(model, tmp_path):
    result = train_here("lora_grpo", model, tmp_path, 1, data_path=[{"n": 1}, {"n": 2}], **CHATTING)
    assert result["warnings"] == []
    assert read_jsonl(tmp_path / "training_metrics.jsonl")[0]["reward/Chatter/replies"] >= 2


def untyped(x):
    return x


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_turns": 3}, "max_turns needs tools"),
        ({"tools": [add], "backend": "verl"}, "built-in backend"),
        ({"tools": [add], "backend": "art"}, "built-in backend"),
        ({"tools": [add], "reward_fn": None}, "Nothing scores"),
        ({"tools": [add, add]}, "Two tools are named `add`"),
        ({"tools": [untyped]}, "`x` of the tool `untyped` has no type"),
        ({"tools": [Counter]}, "Give a class as `environment`"),
        ({"environment": Counter()}, "an instance of its own"),
        ({"environment": lambda: Counter}, "return an instance"),
        ({"environment": {}}, "A dict maps"),
        ({"environment": functools.partial(Counter), "reward_fn": None}, "Nothing scores"),
        ({"reward_fn": lambda completions, environments: 0}, "takes `environments`"),
        ({"environment_factory": Counter}, "Did you mean 'environment'"),
    ],
)
def test_bad_input_is_refused_with_its_fix(changes, message, tmp_path):
    with pytest.raises(ArgumentError, match=message):
        dispatch.make_spec("grpo", small("grpo", "model", tmp_path, **changes))


def test_a_template_that_hides_tools_is_refused(tiny_llama, tmp_path):
    with pytest.raises(ArgumentError, match="doesn't show tools"):
        train_here("grpo", tiny_llama, tmp_path, tools=[add])
