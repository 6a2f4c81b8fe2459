"""What holds for every translation."""

import copy
import dataclasses
import inspect
import pickle

import pytest

import hub_compat
from tests.compat.support import PAIRS, SPRING, TEXT, config, said, trainer
from tests.compat.support import shims as shims
from tests.support.stacks import newest_only
from tests.support.tiny import tiny_model, tiny_tokenizer


def test_a_translation_warns_once_at_the_line_of_the_script():
    from transformers import TrainingArguments

    def twice():
        for _ in range(2):
            TrainingArguments("out", evaluation_strategy="no")

    (warning,) = said(twice)
    assert (warning.filename, warning.lineno) == (__file__, twice.__code__.co_firstlineno + 2)
    assert "`eval_strategy=`" in str(warning.message) and "evaluation-strategy-renamed" in hub_compat.active()


def test_strict_mode_raises_for_arguments_attributes_and_imports():
    import transformers

    hub_compat.apply(strict=True)
    args = config(None)
    for use in (lambda: config(None, no_cuda=True), lambda: args.no_cuda, lambda: transformers.AdamW):
        with pytest.raises(hub_compat.CompatError, match=r"\.py:\d+: .*Strict mode"):
            use()


def test_both_spellings_must_agree():
    assert config(None, evaluation_strategy="epoch", eval_strategy="epoch").eval_strategy == "epoch"
    with pytest.raises(hub_compat.CompatError, match="different values"):
        config(None, evaluation_strategy="epoch", eval_strategy="no")
    with pytest.raises(hub_compat.CompatError, match="different values"):
        trainer("SFT", TEXT, tokenizer=tiny_tokenizer())


def test_a_misspelling_is_still_the_librarys_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'evaluation'"):
        config(None, evaluation="no")
    with pytest.raises(AttributeError, match="no attribute 'evaluation'"):
        _ = config(None).evaluation


def test_a_config_pickles_and_copies_with_its_old_options():
    args = config("DPO", max_prompt_length=7)
    for again in (pickle.loads(pickle.dumps(args)), copy.deepcopy(args), dataclasses.replace(args, beta=0.5)):
        assert type(again) is type(args) and again.max_prompt_length == 7


def test_a_subclass_takes_old_names_and_keeps_the_fields_that_it_declares():
    from trl import SFTConfig

    @dataclasses.dataclass
    class Own(SFTConfig):
        max_seq_length: int = 9

    assert Own("out", evaluation_strategy="epoch", bf16=False).eval_strategy == "epoch"
    assert Own("out", bf16=False).max_length == 1024
    hub_compat.apply(as_of=SPRING)
    assert Own("out").max_length == 9


def test_a_trainers_subclass_passes_old_names_on():
    from trl import SFTTrainer

    class Own(SFTTrainer):
        def __init__(self, *args, processing_class, **kwargs):
            super().__init__(*args, tokenizer=processing_class, **kwargs)

    assert trainer("SFT", TEXT, cls=Own).processing_class.eos_token == "<|im_end|>"


def test_signatures_are_the_librarys():
    from transformers import Trainer, TrainingArguments

    assert next(iter(inspect.signature(Trainer).parameters)) == "model"
    fields = [field.name for field in dataclasses.fields(config(None)) if field.init]
    assert list(inspect.signature(TrainingArguments).parameters) == fields


@pytest.mark.parametrize(("kind", "rows"), [("SFT", TEXT), ("DPO", PAIRS)])
def test_code_of_today_passes_strict_mode_and_gains_nothing(kind, rows):
    hub_compat.apply(strict=True)
    built = trainer(kind, rows, config(kind, max_steps=1, save_strategy="no"))
    assert not said(built.train, hub_compat.ChangedDefaultWarning)
    assert "_old_spellings" not in vars(built.args) and "_prepare_dataset" not in vars(built)
    assert built.args.learning_rate == type(built.args).learning_rate


def test_an_old_script_is_told_once_of_the_defaults_that_it_left_alone():
    def build():
        trainer("SFT", TEXT, config("SFT", max_seq_length=8, logging_steps=1))

    (warning,) = said(lambda: (build(), build()), hub_compat.ChangedDefaultWarning)
    text = str(warning.message)
    assert "learning_rate is 2e-05; it was 5e-05" in text and "EOS" in text and "--as-of" in text
    assert "logging_steps" not in text and "beta" not in text


def test_our_own_trainers_keep_todays_defaults_on_an_old_day():
    from trl import SFTConfig

    hub_compat.apply(as_of="2024-10-20")
    ours = eval("SFTConfig('out', bf16=False)", {"__name__": "training_hub.backends.trl", "SFTConfig": SFTConfig})
    assert (ours.learning_rate, SFTConfig("out").learning_rate) == (2e-5, 5e-5)


@newest_only
def test_the_logging_folder_reaches_the_callbacks_and_no_further():
    import os

    from transformers import Trainer, TrainerCallback

    class Folder(TrainerCallback):
        def __init__(self):
            seen.append(os.environ.get("TENSORBOARD_LOGGING_DIR"))

    seen = []
    Trainer(tiny_model(), config(None, logging_dir="logs"), callbacks=[Folder])
    assert seen == ["logs"] and "TENSORBOARD_LOGGING_DIR" not in os.environ


@newest_only
def test_a_refused_option_is_refused_when_it_is_assigned_too():
    hub_compat.apply(as_of=SPRING)
    args = config("DPO")
    args.reference_free = True
    with pytest.raises(hub_compat.CompatError, match="reference_free"):
        trainer("DPO", PAIRS, args)


def test_every_name_that_moved_within_the_libraries_is_at_its_new_place():
    from pkgutil import resolve_name

    from hub_compat import rows

    moved = [row for row in rows.ROWS if isinstance(row, rows.Import) and row.instead.startswith("write `from")]
    lost = [row for row in moved if "experimental" not in row.target and row.old not in vars(resolve_name("trl"))]
    assert len(lost) > 20 and all(resolve_name(row.target) is not None for row in lost)
