"""`make guides`: the programs of the manual, as printed, but on a tiny model and with few steps and tokens."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.data.templates import save_tiny_for
from tests.support.tiny import write_jsonl

pytestmark = pytest.mark.slow
DOCS = Path(__file__).parents[1] / "docs"
GUIDES = re.findall(r"\]\(([\w-]+)\.md\)", (DOCS / "index.md").read_text().split("## Guides")[1].split("\n## ")[0])
PRINTS = {
    "diagnose": "sft-trainer-tokenizer-argument-removed",
    "old-scripts": "512",
    "out-of-memory": "GiB per GPU",
    "first-incident": "Load with BaseLoader",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_for("qwen3", tmp_path_factory.mktemp("model"))


@pytest.fixture
def follow(model, tmp_path):
    """Runs a page's first programs in a new repository, where the names from the Hub are folders."""
    who = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | who | {"PATH": path, "HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(tmp_path / "cache")}

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def follow(page, count=None):
        blocks = re.findall(r"^```(python|sh)\n(.*?)^```", (DOCS / f"{page}.md").read_text(), re.MULTILINE | re.DOTALL)
        assert blocks, "a guide opens with a program"
        script = []
        for index, (language, code) in enumerate(blocks[:count]):
            for name in re.findall(r"\b(?:HuggingFaceTB|Qwen|meta-llama|ibm-granite)/[\w.-]+", code):
                if not (link := tmp_path / name).exists():
                    link.parent.mkdir(exist_ok=True)
                    link.symlink_to(model)
            if language == "python":
                small = re.sub(r'\b(num_iterations=|prompt_batch_size=|max_tokens(?:=|": ))\d+', r"\g<1>2", code)
                (tmp_path / f"block_{index}.py").write_text(small)
            script.append(f"python block_{index}.py" if language == "python" else code)
        return run("bash", "-euo", "pipefail", "-c", "\n".join(script))

    run("bash", "-c", "git init -q && git commit -q --allow-empty -m Start")
    return follow


@pytest.mark.parametrize("page", GUIDES)
def test_the_program_that_a_guide_opens_with(page, follow, tmp_path):
    if page == "gsm8k":
        (folder := tmp_path / "openai/gsm8k").mkdir(parents=True)
        for split, numbers in {"train": range(70), "test": range(70, 74)}.items():
            rows = [{"question": f"Double {n}?", "answer": f"{n}*2=<<{n}*2={2 * n}>>\n#### {2 * n}"} for n in numbers]
            write_jsonl(folder / f"{split}.jsonl", rows)
        files = "[{split: train, path: train.jsonl}, {split: test, path: test.jsonl}]"
        (folder / "README.md").write_text(f"---\nconfigs: [{{config_name: main, data_files: {files}}}]\n---\n")
    assert PRINTS.get(page, "") in follow(page, 1)
    for run in tmp_path.glob("runs/*"):
        assert list(run.glob("hf_format/*/model.safetensors"))


def test_a_first_model(follow, tmp_path):
    follow("first-model")
    assert (tmp_path / "runs/tickets/report.html").exists()


def test_a_first_incident(follow, tmp_path):
    assert PRINTS["first-incident"] in follow("first-incident")
    assert list((tmp_path / "shop/incidents").rglob("yaml-reads-no-as-false.json"))
