"""The index of releases: what `diagnose` and `doctor` answer from it, and that it agrees with real libraries."""

import importlib
import inspect
import io
import random
import zipfile
from importlib.metadata import version

import pytest
from hypothesis import given
from hypothesis import strategies as st

from training_hub.drift.wheels import Wheel
from training_hub.knowledge.diagnose import diagnose_text
from training_hub.knowledge.missing_names import SLUG
from training_hub.knowledge.pairs import broken_imports
from training_hub.knowledge.releases import FOLDER, LIBRARIES, Releases, releases_of

UNEXPECTED = "got an unexpected keyword argument"


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (f"TypeError: SFTConfig.__init__() {UNEXPECTED} 'max_length'", "pip install 'trl>=0.16.0'"),
        (f"TypeError: SFTConfig.__init__() {UNEXPECTED} 'lerning_rate'", "Did you mean `learning_rate`?"),
        (f"TypeError: SFTConfig.__init__() {UNEXPECTED} 'eval_strategy'", "pip install 'transformers>=4.41.0'"),
        (f"    SFTConfig(max_length=8)\nTypeError: __init__() {UNEXPECTED} 'max_length'", "trl>=0.16.0"),
        (f"trl==0.7.1\nTypeError: DPOTrainer.__init__() {UNEXPECTED} 'loss_type'", "trl is too old"),
        ("TypeError: seed_worker() missing 2 required positional arguments: 'num_workers' and 'rank'", "<4.52"),
        ("ImportError: cannot import name 'GRPOConfig' from 'trl' (/srv/trl/__init__.py)", "trl>=0.14.0"),
        ("ImportError: cannot import name 'top_k_top_p_filtering' from 'transformers'", "transformers<4.39.0"),
        ("ImportError: cannot import name 'cached_download' from 'huggingface_hub'", "huggingface_hub<0.26.0"),
        ("ImportError: cannot import name 'LLaMAConfig' from 'transformers'", "Did you mean `LlamaConfig`?"),
        ("ImportError: cannot import name 'BitsAndBytesConfig' from 'trl'", "`transformers` has one"),
        ("ModuleNotFoundError: No module named 'transformers.models.qwen3'", "transformers>=4.51.0"),
        ("AttributeError: 'LlamaAttention' object has no attribute 'rotary_emb'", "transformers<4.48.0"),
        ("AttributeError: 'OwnTrainer' object has no attribute 'sharded_ddp'", "transformers<4.35.0"),
        ("AttributeError: module 'torch.library' has no attribute 'register_fake'", "torch>=2.4.0"),
        ("The checkpoint you are trying to load has model type `gemma3` but Transformers", "transformers>=4.50.0"),
        ("KeyError: 'qwen2'", "transformers>=4.37.0"),
        ("ValueError: Model architectures ['Qwen3ForCausalLM'] are not supported for now.", "vllm>=0.8."),
    ],
)
def test_an_error_about_a_name_gets_the_releases_that_have_it(log, words):
    first = diagnose_text(log)[0]
    assert first.slug == SLUG
    assert words in first.fix


@pytest.mark.parametrize(
    "log",
    [
        f"TypeError: Trainer.__init__() {UNEXPECTED} 'gpus'",
        "ImportError: cannot import name 'build_loader' from 'datasets.build' (/srv/project/datasets/build.py)",
        "AttributeError: 'NoneType' object has no attribute 'shape'",
        "AttributeError: 'Dataset' object has no attribute 'tasks'",
        "KeyError: 'llama_settings'",
        "AttributeError: 'OwnModel' object has no attribute 'lm_head'",
    ],
)
def test_other_softwares_names_get_no_answer(log):
    assert diagnose_text(log) == []


def test_a_module_that_was_not_read_is_not_said_to_lack_a_name():
    assert diagnose_text("ImportError: cannot import name 'MaxLoRARanks' from 'vllm.config.lora'") == []


def test_a_pair_that_cannot_import_each_other_gets_one_install_that_repairs_it():
    stack = {"python": "3.11.9", "peft": "0.14.0", "transformers": "4.40.2"}
    (broken,) = broken_imports(stack)
    assert "peft 0.14.0 imports transformers." in broken.reason
    library, release = broken.repair.split("'")[1].split("==")
    assert broken_imports(stack | {library: release}) == []


def test_the_stack_that_runs_these_tests_has_no_broken_pair():
    broken = broken_imports({name: version(name) for name in LIBRARIES if name != "vllm"})
    # The oldest stack needs the shim of old-trl-breaks-on-transformers-5.
    assert [each.name for each in broken] == (["trl.DPOTrainer"] if version("trl") == "0.20.0" else [])


@pytest.mark.parametrize("library", ["trl", "peft", "accelerate"])
def test_the_index_agrees_with_the_installed_library(library):
    releases, module = releases_of(library), importlib.import_module(library)
    if not (bit := dict(releases.in_order).get(version(library))):
        pytest.skip("this release is not in the index")
    listed = {name for name, where in releases.names(library).items() if where & bit and name[0].isupper()}
    assert {name for name in dir(module) if name[0].isupper()} <= listed
    for name in random.Random(0).sample(sorted(listed), 10):
        found = getattr(module, name, None)
        keywords = {each for each, where in releases.names(f"{name}.__init__()").items() if where & bit}
        if inspect.isclass(found) and keywords and "<" not in keywords:
            assert {each for each in keywords if each.isidentifier()} <= set(
                inspect.signature(found.__init__).parameters
            )


def test_every_library_is_there_within_two_megabytes():
    assert all(len(releases_of(library).versions) > 10 for library in LIBRARIES)
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 2_000_000


def test_a_wheel_is_read_without_running_it():
    files = {
        "trl/__init__.py": "raise SystemExit\nfrom .sft import *",
        "trl/sft.py": "from peft import Lora\n__all__ = ['SFTTrainer']\nclass SFTTrainer(Base):\n"
        "    def __init__(self, model, **rest):\n        self.steps = 0",
        "trl-1.dist-info/METADATA": "Requires-Dist: peft>=0.3\nRequires-Dist: rich",
    }
    with zipfile.ZipFile(io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
        offered = Wheel("trl", archive, {}).offered()
    assert "SFTTrainer" in offered["trl"]
    assert "Lora" not in offered["trl"]
    assert {"<Base", "steps"} <= offered["SFTTrainer."]
    assert {"model", "**"} <= offered["SFTTrainer.__init__()"]
    assert "peft>=0.3" in offered["requires"]


NAMES = st.sampled_from(["a", "ab", "b"])


@given(st.lists(st.dictionaries(NAMES, st.sets(NAMES, min_size=1)), min_size=1, max_size=4))
def test_releases_that_are_added_one_at_a_time_read_back(tmp_path_factory, offers):
    folder = tmp_path_factory.mktemp("index")
    for number, offered in enumerate(offers):
        Releases("trl", folder).extend([(f"0.{number}", offered)])
    stored = Releases("trl", folder)
    for subject in ("a", "ab", "b"):
        for name in ("a", "ab", "b"):
            expected = [f"0.{number}" for number, each in enumerate(offers) if name in each.get(subject, ())]
            assert stored.among(stored.having(subject, name)) == expected
