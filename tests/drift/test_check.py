import json
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compat.model import SCRIPTS
from tests.support.stacks import IS_NEWEST, newest_only
from training_hub.cli import main
from training_hub.drift.check import check, fix
from training_hub.drift.documents import Document
from training_hub.drift.stack import Stack
from training_hub.errors import ArgumentError

OLD = "import trl\nargs = trl.SFTConfig('é', max_seq_length=8)  # ünits\n"
NEW = OLD.replace("max_seq_length", "max_length")


@pytest.fixture(scope="module")
def stack():
    return Stack.installed()


@pytest.fixture(scope="module")
def tools(stack, tmp_path_factory):
    class Tools:
        def document(self, content, name="train.py"):
            self.path = tmp_path_factory.mktemp("check") / name
            self.path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
            return Document(self.path)

        def found(self, *arguments):
            return [(finding.line, finding.incident) for finding in check(self.document(*arguments), stack)]

        def fixed(self, *arguments):
            fix(self.document(*arguments), stack)
            return self.path.read_bytes()

    return Tools()


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_every_break_in_an_old_script_has_an_incident(script, stack):
    incidents = [finding.incident for finding in check(Document(script), stack)]
    assert all(incidents)
    if IS_NEWEST:  # an older stack runs more of them as they are
        assert bool(incidents) == (script.stem != "sft_half_precision_checkpoint")


@newest_only
def test_lines_and_incidents(tools):
    assert tools.found("""\
        import transformers as tf
        from trl import ORPOConfig as Config, SFTTrainer
        options = {"evaluation_strategy": "no"}
        class Own(SFTTrainer):
            def compute_loss(self, model, inputs, return_outputs=False):
                return self.tokenizer
        Own(tokenizer=None,
            args=tf.TrainingArguments(**options), mistake=1)
        Config(max_prompt_length=3)
        """) == [
        (2, "trainers-moved-to-experimental"),
        (3, "evaluation-strategy-renamed"),
        (5, "trainer-override-has-old-signature"),
        (6, "sft-trainer-tokenizer-argument-removed"),
        (7, "sft-trainer-tokenizer-argument-removed"),
        (8, None),
        (9, "grpo-max-prompt-length-removed"),
    ]


def test_code_that_works_is_left_alone(tools):
    assert not tools.found("""\
        from transformers import DataCollatorForSeq2Seq, LlamaForCausalLM, Trainer, TrainingArguments, pipeline
        from mine import SFTTrainer
        try:
            from transformers import AdamW
        except ImportError:
            pass
        class Args(TrainingArguments):
            warmup_ratio: float = 0.1
        class Own(Trainer):
            def __init__(self, tokenizer, **kwargs):
                super().__init__(processing_class=tokenizer, **kwargs)
                self.tokenizer = tokenizer
        Own(tokenizer=1, args=Args(warmup_ratio=0.2)).tokenizer
        SFTTrainer(tokenizer=1), DataCollatorForSeq2Seq(tokenizer=1), pipeline(tokenizer=1)
        """)


@newest_only
def test_fix_changes_nothing_but_the_old_spellings(tools):
    before = """\
        from trl import ORPOConfig, SFTConfig, SFTTrainer  # ours
        args = SFTConfig(
            output_dir = "out",  # here
            overwrite_output_dir=True,
            warmup_ratio = .1, group_by_length=True,
        )
        trainer = SFTTrainer(model, args=args, tokenizer = tok, max_seq_length=64, packing=wanted)
        trainer.tokenizer.save_pretrained("out")
        """
    after = """\
        from trl import SFTConfig, SFTTrainer  # ours
        from trl.experimental.orpo import ORPOConfig
        args = SFTConfig(
            max_length=64,
            output_dir = "out",  # here
            warmup_steps = .1, train_sampling_strategy="group_by_length",
        )
        trainer = SFTTrainer(model, args=args, processing_class = tok, packing=wanted)
        trainer.processing_class.save_pretrained("out")
        """
    assert tools.fixed(before).decode() == dedent(after)


@pytest.mark.parametrize(
    "call",
    [
        "SFTConfig(max_seq_length=1, max_length=2)",
        pytest.param("SFTConfig(warmup_ratio=1.0)", marks=newest_only),
        pytest.param("DPOConfig(reference_free=True)", marks=newest_only),
    ],
)
def test_fix_leaves_what_could_change_the_meaning(call, tools, stack):
    (finding,) = check(tools.document(f"import trl\ntrl.{call}\n"), stack)
    assert not finding.edits


@settings(max_examples=25)
@given(
    st.permutations(["no_cuda=True", "overwrite_output_dir=True", "save_safetensors=True", "seed=(1)"]),
    st.sampled_from([", ", ",", " ,\n    ", ",  # é\r\n"]),
    st.booleans(),
)
def test_fix_keeps_the_other_arguments_in_any_layout(tools, keywords, separator, trailing):
    source = f"import trl\ntrl.SFTConfig({separator.join(keywords)}{separator * trailing})\n"
    fixed = tools.fixed(source.encode()).decode()
    assert eval(fixed.partition("trl.SFTConfig")[2].join(["dict", ""])) == {"use_cpu": True, "seed": 1}
    assert fixed.count("# é") == source.count("# é")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    ],
)
def test_fix_keeps_the_encoding_and_the_line_ends(save, tools):
    assert tools.fixed(save(OLD)) == save(NEW)


@pytest.mark.parametrize("layout", [{"indent": 1, "ensure_ascii": False}, {}])
def test_a_notebook_is_read_across_cells_and_keeps_its_layout(layout, tools):
    def notebook(code):
        sources = ["%%bash\nls |\n", "!pip install \\\n  trl\n" + code[:11], "%time 1\n" + code[11:]]
        cells = [{"cell_type": "code", "source": text.splitlines(keepends=True), "outputs": []} for text in sources]
        return json.dumps({"cells": [{"cell_type": "markdown", "source": OLD}, *cells]}, **layout).encode()

    assert tools.found(notebook(OLD), "a.ipynb") == [(2, "sft-max-seq-length-renamed")]
    assert tools.fixed(notebook(OLD), "a.ipynb") == notebook(NEW)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"def (", "a.py", "not valid Python"),
        (b"\n\n'\xe9'", "a.py", "not UTF-8"),
        (b"[]", "a.ipynb", "not a notebook"),
    ],
)
def test_an_unreadable_file_is_refused(content, name, message, tools):
    with pytest.raises(ArgumentError, match=message):
        tools.found(content, name)


def test_the_command_reports_then_fixes_and_runs_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.py").write_text(OLD + "open('ran', 'w')\n", encoding="utf-8")
    assert main(["check", "a.py"]) == 1
    assert "a.py:2: SFTConfig takes no `max_seq_length`" in capsys.readouterr().out
    assert main(["check", "a.py", "--fix", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"findings": [], "fixed": 1}
    assert main(["check", "missing.py"]) == 2 and not Path("ran").exists()


@newest_only
def test_a_parsed_config_is_followed_into_the_functions_that_get_it(tools):
    assert tools.found("""\
        from trl import ModelConfig, SFTConfig, TrlParser
        class Own:
            max_length: int = 3
            warmup_ratio: float = 0.1
        def load(options: ModelConfig):
            return options.trust_remote_code
        def main(own, args):
            return own.warmup_ratio, args.overwrite_output_dir
        def make_parser():
            return TrlParser((Own, SFTConfig))
        own, args = make_parser().parse_args_and_config()
        """) == [
        (3, "script-option-conflicts-with-config"),
        (6, "from-pretrained-arguments-removed"),
        (8, "training-arguments-removed-in-v5"),
    ]


def test_names_that_transformers_serves_lazily_are_not_reported(tools):
    import transformers

    names = ["GPT2TokenizerFast", "T5TokenizerFast", "Mxfp4Config", "LayoutLMTokenizer", "MadeUpTokenizerFast"]
    found = tools.found("".join(f"from transformers import {name}\n" for name in names))
    assert found == [(line, None) for line, name in enumerate(names, 1) if not hasattr(transformers, name)]


@newest_only
def test_what_breaks_around_the_training(tools):
    assert tools.found("""\
        import huggingface_hub, transformers, trl
        from huggingface_hub import HfFolder, login
        from transformers.tokenization_utils import PreTrainedTokenizer
        huggingface_hub.Repository, huggingface_hub.login
        trainer = trl.GRPOTrainer(train_dataset=[{"prompt": "a"}])
        card = {"finetuned_from": "base", "tags": []}
        trainer.push_to_hub(**card), trainer.push_to_hub(tags=[])
        model.save_pretrained("out", safe_serialization=False)
        transformers.pipeline("summarization"), transformers.pipeline("text-generation")
        from datasets import load_dataset
        load_dataset("json", data_files="rows.json", use_auth_token=True)
        class Copy(transformers.Trainer):
            def get_batch_samples(self, model, batch): ...
        """) == [
        (2, "hub-names-removed"),
        (4, "hub-names-removed"),
        (5, "online-trainer-arguments-changed"),
        (7, "model-card-arguments-removed"),
        (8, "weights-always-saved-as-safetensors"),
        (9, "text-pipelines-removed"),
        (11, "load-dataset-arguments-removed"),
        (13, "trainer-override-has-old-signature"),
    ]
