"""`export` gives, from a checkpoint alone, the model that the run itself exported at that step."""

import json
import shutil
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import training_hub as th
from tests.released.record import runs
from tests.support.families import save_family
from tests.support.runs import CHATS, contents, largest_difference, slow, small, train_here
from tests.support.saved import edit_json
from tests.support.tiny import CHATML, chat, save_tiny
from training_hub.cli import main
from training_hub.errors import ArgumentError, ResumeError

here = pytest.mark.usefixtures("unsupervised")
RELEASED = Path(__file__).parent / "released/75bf42d/runs.tar.xz"


def same_files(first, second):
    def files(folder):
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if "training_record" not in path.name}

    return files(first) == files(second)


@here
@pytest.mark.parametrize(
    ("call", "model_type", "options"),
    [
        ("osft", "llama", {"save_dtype": "bfloat16", "chat_tmpl_path": "plain"}),
        *slow(
            ("sft", "gemma3", {}), ("lora_sft", "qwen3_moe", {"modules_to_save": ["embed_tokens"], "use_rslora": True})
        ),
    ],
)
def test_a_run_that_never_exported(tmp_path, call, model_type, options):
    start = save_family(tmp_path / "start", model_type, tie_word_embeddings=True)
    result = train_here(call, start, tmp_path / "run", 2, learning_rate=0.01, **options)
    own = shutil.move(result["checkpoint_path"], tmp_path / "own")
    (tmp_path / "run/training_results.json").unlink()
    before = contents(tmp_path / "run")
    assert th.export(tmp_path / "run", tmp_path / "new/model") == str(tmp_path / "new/model")
    assert same_files(tmp_path / "new/model", own)
    assert contents(tmp_path / "run") == before
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["model"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """An adapter's run, with an export and a checkpoint of each step."""
    folder = tmp_path_factory.mktemp("run")
    start, template = save_tiny(folder / "start"), folder / "template.jinja"
    template.write_text("\n{% if style %}{{ style.say }}{{ style.more is none }}{% endif %}" + CHATML)
    settings = {"eval_data_path": CHATS[:2], "eval_steps": 1, "save_samples": 1, "save_total_limit": 3}
    settings |= {"chat_tmpl_path": template, "chat_template_kwargs": {"style": {"say": 'é "a"\n%}', "more": None}}}
    result = train_here("lora_sft", start, folder / "run", learning_rate=0.3, **settings)
    template.unlink()
    return folder, result


@here
def test_a_step_the_best_step_and_the_adapter_alone(run, tmp_path):
    folder, result = run
    best = min(result["eval_history"][1:], key=lambda row: row["eval_loss"])["step"]
    assert best < 3
    assert main(["export", str(folder / "run"), str(tmp_path / "best"), "--step", "best"]) == 0
    assert same_files(tmp_path / "best", folder / f"run/hf_format/samples_{4 * best}")
    assert main(["export", str(folder / "run"), str(tmp_path / "two"), "--step", "2", "--no-merge"]) == 0
    weights = [path / "adapter_model.safetensors" for path in (tmp_path / "two", folder / "run/adapter/samples_8")]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_an_export_renders_with_the_runs_variables_unless_given_others(run):
    tokenizer = AutoTokenizer.from_pretrained(run[1]["checkpoint_path"])
    asked = CHATS[0]["messages"][:1]
    assert tokenizer.apply_chat_template(asked, tokenize=False).startswith('\né "a"\n%}True<|im_start|>user')
    assert tokenizer.apply_chat_template(asked, tokenize=False, style=None).startswith("\n<|im_start|>user")


@here
def test_what_cannot_be_exported_is_refused(run, tmp_path):
    folder = shutil.copytree(run[0] / "run", tmp_path / "run")
    other = shutil.copytree(run[0] / "start", tmp_path / "other")
    edit_json(other / "config.json", rms_norm_eps=0.1)
    (folder / "resume/step_3/state.safetensors").write_bytes(b"")
    before = contents(tmp_path)
    for arguments, error, message in [
        ({"step": 7}, ArgumentError, r"Choose among: \[1, 2, 3\]"),
        ({"step": True}, ArgumentError, "a step's number, or 'best'"),
        ({"step": 3}, ResumeError, "is damaged"),
        ({"model_path": other}, ArgumentError, "not those that the run started from"),
        ({"destination": other}, ArgumentError, "new or empty folder"),
        ({"run_folder": other}, ArgumentError, "no readable run.json"),
    ]:
        with pytest.raises(error, match=message):
            th.export(**{"run_folder": folder, "destination": tmp_path / "new"} | arguments)
    assert contents(tmp_path) == before
    assert json.loads(Path(th.export(folder, tmp_path / "new"), "training_record.json").read_bytes())["steps"] == 2


@here
@pytest.mark.parametrize("name", slow("sft", "osft", "lora_sft", "lora_grpo"))
def test_a_killed_run_of_the_last_release(tmp_path, monkeypatch, caplog, name):
    shutil.unpack_archive(RELEASED, tmp_path, filter="data")
    exported = th.export(tmp_path / "killed" / name, tmp_path / "new")
    assert "didn't store chat_tmpl_path" in caplog.text
    monkeypatch.chdir(tmp_path)
    call, arguments = runs()[name]
    own = train_here(call, "model", f"killed/{name}", 2, **arguments)["checkpoint_path"]
    assert largest_difference(exported, own) == 0 < largest_difference(exported, "model")
    assert Path(exported, "generation_config.json").read_text() == Path(own, "generation_config.json").read_text()


@here
def test_a_finished_run_of_the_last_release(tmp_path):
    shutil.unpack_archive(RELEASED, tmp_path, filter="data")
    (own,) = tmp_path.glob("unbroken/lora_grpo/hf_format/*")
    assert largest_difference(th.export(tmp_path / "unbroken/lora_grpo", tmp_path / "new"), own) < 1e-6


@pytest.mark.slow
def test_a_sharded_run_under_the_supervisor(tiny_llama, tmp_path):
    sharded = {"nproc_per_node": 2, "distributed_backend": "fsdp", "keep_best": True}
    sharded["eval_data_path"] = [chat("what is it", "zq jx vw")]  # which training makes less likely
    result = th.osft(**small("osft", tiny_llama, tmp_path / "run", learning_rate=0.2, **sharded))
    assert result["best_step"] < result["steps"]
    assert (
        largest_difference(th.export(tmp_path / "run", tmp_path / "new", "best"), result["best_checkpoint_path"]) == 0
    )
