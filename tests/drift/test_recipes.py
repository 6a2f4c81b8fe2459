import json

import pytest

from tests.support.stacks import newest_only
from training_hub.cli import main

RECIPE = "output_dir: out\r\n'max_seq_length': 8  # ünits\r\ntorch_dtype: bfloat16\r\nwarmup_ratio: 0.1\r\nextra: 1\r\n"
SCRIPT = """\
import transformers, trl
class Own:
    torch_dtype: str = "auto"
transformers.HfArgumentParser((Own, trl.SFTConfig))
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def check(files, *words):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        code = main(["check", *(words or files), "--json"])
        captured = capsys.readouterr()
        check.said = json.loads(captured.out) if captured.out else captured.err
        if captured.out:
            assert code == bool(check.said["findings"])
            return [(finding["file"], finding["line"]) for finding in check.said["findings"]]
        assert code
        return None

    return check


@newest_only
def test_a_recipe_is_checked_and_its_keys_renamed(check, tmp_path):
    assert [line for _, line in check({"run.yaml": RECIPE})] == [2, 3, 4]
    assert check({}, "run.yaml", "--fix") == [("run.yaml", 4)]
    renamed = RECIPE.replace("max_seq_length", "max_length").replace("torch_dtype", "dtype")
    assert (tmp_path / "run.yaml").read_bytes() == renamed.encode()


@newest_only
def test_a_folders_scripts_say_whose_a_key_is(check):
    assert [line for _, line in check({"a/run.yaml": RECIPE, "z/train.py": SCRIPT}, ".")] == [2, 4, 5]
    assert "no dataclass declares `extra`" in check.said["findings"][-1]["message"]


def test_a_key_that_a_script_may_read_is_not_renamed(check):
    files = {"run.yaml": "max_seq_length: 8\n", "train.py": SCRIPT.replace("torch_dtype", "max_seq_length")}
    assert check(files, ".", "--fix") == [("run.yaml", 1)]


@newest_only
def test_the_trainer_is_told_from_the_keys(check):
    dpo = "beta: 0.1\nlabel_smoothing: 0.1\nmax_completion_length: 8\n"
    assert check({"a.yaml": dpo, "b.yaml": dpo.replace("label_smoothing", "num_generations")}) == [("a.yaml", 3)]


def test_json_a_nested_mapping_and_a_launch_script(check):
    files = {
        "a.json": '{"seed": 1,\n "no_cuda": true}',
        "b.yml": "name: x\ntraining:\n  seed: 1\n  bf16: true\n  evaluation_strategy: epoch\n",
        "c.sh": "# --no_cuda\npython train.py --seed 1 \\\n  --evaluation_strategy=no\nrsync --a --b --c --tools\n",
    }
    assert check(files) == [("a.json", 2), ("b.yml", 5), ("c.sh", 3)]


def test_a_folder_passes_over_what_is_not_the_projects_and_lists_what_it_cannot_read(check):
    old = "from transformers import AdamW\n"
    files = {
        "train.py": old,
        "env/pyvenv.cfg": "",
        "env/lib.py": old,
        ".cache/old.py": old,
        "axolotl.yml": "base_model: x\nwarmup_ratio: 0.1\n",
        "ci.yaml": "name: x\non: push\njobs: {}\ntools: 1\n",
        "python2.py": "print 1\n",
        "broken.yaml": "a: [\n",
    }
    assert check(files, ".", "train.py") == [("train.py", 1)]
    assert [reason.partition(":")[0] for reason in check.said["skipped"]] == ["python2.py", "broken.yaml"]


def test_bad_input_names_the_cause(check):
    assert check({"broken.yaml": "a: [\n"}) is None and "broken.yaml:2 is not valid YAML" in check.said
    assert check({"empty/notes.txt": ""}, "empty") is None and "holds no .py" in check.said
