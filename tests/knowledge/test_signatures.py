"""The signatures of the publicly reported faults: each finds its fault in other wordings, and no look-alike.

The logs are invented, in the shape of real ones.
"""

import pytest

from training_hub.knowledge.diagnose import diagnose_text

UNEXPECTED = "got an unexpected keyword argument"
UNUSED = "ValueError: Some specified arguments are not used by the HfArgumentParser:"
NOT_MAIN_THREAD = "ValueError: signal only works in main thread of the main interpreter"
LIST_HAS_NO_KEYS = "AttributeError: 'list' object has no attribute 'keys'"
NO_FILE = "FileNotFoundError: [Errno 2] No such file or directory:"
WATCHDOG = "[rank2]:[E ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=41)"
WRONG_SHAPE = "copying a param with shape torch.Size([49155, 576]) from checkpoint"


def traceback(path, function, error):
    return (
        "Traceback (most recent call last):\n"
        f'  File "/srv/env/lib/python3.12/site-packages/{path}", line 212, in {function}\n{error}\n'
    )


LOGS = {
    "adapter-with-added-tokens-does-not-load": [
        f"\tsize mismatch for base_model.model.model.embed_tokens.weight: {WRONG_SHAPE}",
        f"\tsize mismatch for base_model.model.lm_head.modules_to_save.default.weight: {WRONG_SHAPE}",
        f"\tsize mismatch for base_model.model.transformer.wte.weight: {WRONG_SHAPE}",
    ],
    "argument-parser-rejects-old-names": [
        f"{UNUSED} ['--torch_dtype', 'float16']",
        "ValueError: Some keys are not used by the HfArgumentParser: ['overwrite_output_dir', 'warmup_ratio']",
    ],
    "art-unpinned-trl-lacks-constant-length-dataset": [
        "ImportError: cannot import name 'ConstantLengthDataset' from 'trl.trainer' (/srv/trl/trainer/__init__.py)",
    ],
    "art-vllm-lower-bound-too-low": [
        "ModuleNotFoundError: No module named 'vllm.utils.argparse_utils'; 'vllm.utils' is not a package",
    ],
    "base-model-has-no-chat-template": [
        "ValueError: Cannot use chat template functions because tokenizer.chat_template is not set",
        "ValueError: No chat template is set for this processor.",
        "ValueError: Cannot use apply_chat_template() because tokenizer.chat_template is not set",
    ],
    "chat-template-returns-dict-breaks-prompt-length": [
        "[RANK 1] Mismatch between tokenized prompt and the start of tokenized prompt+completion.",
    ],
    "compiled-model-saves-dead-adapter": [
        "UserWarning: Found missing adapter keys while loading the checkpoint: ['base_model.model.q.lora_A.weight']",
    ],
    "completion-only-collator-removed": [
        "ImportError: cannot import name 'DataCollatorForCompletionOnlyLM' from 'trl.trainer.utils'",
        "AttributeError: module trl has no attribute DataCollatorForCompletionOnlyLM",
    ],
    "cuda-initialised-before-fork": [
        "(Worker pid=88) ERROR init_device: Cannot re-initialize CUDA in forked subprocess.",
    ],
    "dataset-has-no-text-column": [
        traceback("trl/trainer/sft_trainer.py", "tokenize_fn", "KeyError: 'text'"),
        "    return row[dataset_text_field]\n[rank3]: KeyError: 'text'",
    ],
    "evaluation-strategy-renamed": [
        f"TypeError: Seq2SeqTrainingArguments.__init__() {UNEXPECTED} 'evaluation_strategy'",
        f"TypeError: __init__() {UNEXPECTED} 'evaluation_strategy'",
        "ValueError: Some specified arguments are not used by the HfArgumentParser: ['--evaluation_strategy', 'no']",
    ],
    "flash-attn-built-for-other-torch": [
        "ImportError: /srv/flash_attn_2_cuda.cpython-312-aarch64-linux-gnu.so: undefined symbol: _ZN3c104cuda3abcEv",
    ],
    "fp16-trainable-weights-cannot-be-unscaled": [
        traceback("torch/amp/grad_scaler.py", "_unscale_grads_", "ValueError: Attempting to unscale FP16 gradients."),
    ],
    "grpo-batch-size-counts-completions": [
        "ValueError: The effective train batch size (2 x 1 x 3) must be evenly divisible by the number of\n"
        "generations per prompt (4).",
        "ValueError: generation_batch_size (6) must be divisible by num_generations (4).",
    ],
    "grpo-max-prompt-length-removed": [
        f"TypeError: GRPOConfig.__init__() {UNEXPECTED} 'max_prompt_length'",
        f"TypeError: RLOOConfig.__init__() {UNEXPECTED} 'max_prompt_length'",
    ],
    "invalid-generation-config-blocks-save": [
        "ValueError: GenerationConfig is invalid:\n- `top_k`: `do_sample` is not set to `True`.",
        "ValueError: [UserWarning('`do_sample` is set to `False`. However, `temperature` is set to `0.3`')]",
    ],
    "json-column-with-mixed-types": [
        "ArrowInvalid: JSON parse error: Column() changed from object to array in row 0",
        "pyarrow.lib.ArrowInvalid: JSON parse error: Column(/messages/[]/content) changed from string to array",
    ],
    "lora-rank-above-vllm-limit": [
        "RuntimeError: Worker failed with error 'LoRA rank 128 is greater than max_lora_rank 64.'",
    ],
    "math-verify-off-main-thread-scores-zero": [
        traceback("math_verify/utils.py", "wrapper", NOT_MAIN_THREAD),
        "ValueError: Math-Verify 'verify' function doesn't support threaded environment",
    ],
    "old-peft-imports-hybrid-cache": [
        traceback(
            "peft/peft_model.py", "<module>", "ImportError: cannot import name 'HybridCache' from 'transformers'"
        ),
    ],
    "resume-picks-half-written-checkpoint": [
        f"{NO_FILE} 'runs/checkpoint-40/trainer_state.json'",
        f"{NO_FILE} '/mnt/{'a-long-folder-name/' * 12}checkpoint-40/trainer_state.json'",
        "ValueError: Can't find a valid checkpoint at runs/checkpoint-40",
    ],
    "roles-do-not-alternate": [
        "jinja2.exceptions.TemplateError: Conversation roles must alternate user/assistant/user/assistant/...",
        "TemplateError: After the optional system message, conversation roles must alternate user/assistant",
    ],
    "rollout-samples-token-outside-vocabulary": [
        "(TaskRunner pid=512) ValueError: Token id 151901 is out of vocabulary",
    ],
    "sft-options-moved-to-config": [
        f"TypeError: __init__() {UNEXPECTED} 'dataset_text_field'",
        f"TypeError: SFTTrainer.__init__() {UNEXPECTED} 'packing'",
        f"TypeError: SFTTrainer.__init__() {UNEXPECTED} 'max_seq_length'",
    ],
    "sharded-save-on-main-rank-only": [
        f"INFO:accelerate.accelerator:Saving FSDP model\n{WATCHDOG}",
        f"Saving model checkpoint to runs/checkpoint-90\n{WATCHDOG}",
    ],
    "template-lacks-generation-markers": [
        "RuntimeError: You're using `assistant_only_loss=True`, but at least one example has no assistant tokens.",
        "return_assistant_tokens_mask==True but chat template does not contain `{% generation %}` keyword.",
    ],
    "tool-arguments-given-as-json-string": [
        traceback("jinja2/filters.py", "do_items", "TypeError: Can only get item pairs from a mapping."),
    ],
    "train-sampler-hook-gained-argument": [
        "TypeError: RankingTrainer._get_train_sampler() takes 1 positional argument but 2 were given",
    ],
    "trl-defaults-to-bf16-on-cpu": [
        "ValueError: Your setup doesn't support bf16/gpu. You need Ampere+ GPU with cuda>=11.0",
    ],
    "v5-tokenizer-config-unreadable-in-v4": [
        traceback("transformers/tokenization_utils_base.py", "_set_model_specific_special_tokens", LIST_HAS_NO_KEYS),
    ],
    "verl-install-needs-python-310": [
        "ERROR: Could not find a version that satisfies the requirement math-verify (from verl)",
        "ERROR: No matching distribution found for math_verify==0.7.0",
    ],
    "verl-unknown-data-source": [
        "NotImplementedError: Reward function is not implemented for data_source='support-tickets'",
        traceback("verl/utils/reward_score/__init__.py", "_default_compute_score", "NotImplementedError"),
    ],
    "vllm-guided-decoding-params-removed": [
        "RuntimeError: Failed to import trl.trainer.grpo_trainer because of the following error:\n"
        "cannot import name 'GuidedDecodingParams' from 'vllm.sampling_params'",
    ],
    "vllm-no-memory-for-cache": [
        "(EngineCore pid=7) ERROR [core.py:90] ValueError: No available memory for the cache blocks.",
    ],
    "vllm-registers-aimv2-twice": [
        "ValueError: 'aimv2' is already used by a Transformers config, pick another name.",
    ],
    "vllm-sleep-mode-with-expandable-segments": [
        "AssertionError: Expandable segments are not compatible with memory pool.",
    ],
    "wandb-enabled-without-login": [
        "wandb: ERROR api_key not configured (no-tty)",
        "wandb.errors.errors.UsageError: No API key configured. Use `wandb login` to log in.",
    ],
    "wheel-needs-newer-glibc": [
        "ImportError: /lib64/libc.so.6: version `GLIBC_2.32' not found (required by /srv/site-packages/fast.so)",
    ],
    # These resemble the logs of a narrower record.
    "argument-parser-gets-unknown-flag": [
        f"{UNUSED} ['--colour']\n[ERROR] ['{'a' * 300}.py', '--warmup_ratio', '--evaluation_strategy'] exits",
        "ValueError: Some keys are not used by the HfArgumentParser: ['do_train', 'output_dir', 'warmup_ratio']",
    ],
    "flash-attn-missing": [
        "ImportError: FlashAttention2 has been toggled on, but it cannot be used: it is not available on CPU",
    ],
    "torchvision-built-for-other-torch": [
        "ImportError: /srv/torchaudio/lib/libtorchaudio.so: undefined symbol: _ZN3c104cuda3abcEv",
    ],
    "nccl-collective-timeout": [
        f"step 310: loss 1.42\n{WATCHDOG}",
    ],
    "adapter-shape-differs-from-base": [
        f"\tsize mismatch for base_model.model.model.layers.0.self_attn.q_proj.lora_A.default.weight: {WRONG_SHAPE}",
    ],
    "json-lines-malformed": [
        "ArrowInvalid: JSON parse error: Invalid value. in row 0",
    ],
    "installed-release-lacks-a-name": [
        f"TypeError: Accelerator.__init__() {UNEXPECTED} 'logging_dir'",
        f"TypeError: Accelerator.__init__() {UNEXPECTED} 'dispatch_batches'",
        f"TypeError: TrainingArguments.__init__() {UNEXPECTED} 'eval_strategy'",
    ],
    "library-shadowed-or-half-installed": [
        "ImportError: cannot import name 'AdamW' from 'transformers' (unknown location)",
    ],
}

LOOK_ALIKES = [
    f"TypeError: Diarizer.from_pretrained() {UNEXPECTED} 'use_auth_token'",
    traceback("verl/utils/reward_score/__init__.py", "default_compute_score", "KeyError: 'answer'"),
    traceback("transformers/trainer.py", "save", "AttributeError: 'Processor' object has no attribute 'tokenizer'"),
    traceback("torch/dataloader.py", "_shutdown_workers", "") + traceback("threading.py", "join", "RuntimeError: x"),
    "UserWarning: `do_sample` is set to `False`. However, `temperature` is set to `0.3`\nMemoryError: no room",
    f"TypeError: CharField.__init__() {UNEXPECTED} 'max_length'",
    f"TypeError: SentenceEncoder.__init__() {UNEXPECTED} 'max_seq_length'",
    f"TypeError: Summariser.run() {UNEXPECTED} 'max_prompt_length'",
    f"TypeError: Shipment.__init__() {UNEXPECTED} 'packing'",
    "TypeError: Loader._get_sampler() takes 1 positional argument but 2 were given",
    traceback("chatbot/webhook.py", "on_message", "KeyError: 'text'"),
    traceback("trl/trainer/sft_trainer.py", "compute_loss", "KeyError: 'text_weight'"),
    traceback("reports/table.py", "header", LIST_HAS_NO_KEYS),
    traceback("uvicorn/server.py", "install_signal_handlers", NOT_MAIN_THREAD),
    traceback("flask/templating.py", "render", "UndefinedError: 'str object' has no attribute 'items'"),
    f"{NO_FILE} 'data/train.json'",
    f"{NO_FILE} 'runs/checkpoint-40/notes.txt'",
    "ImportError: cannot import name 'HybridSearch' from 'retrieval'",
    "ModuleNotFoundError: No module named 'tools.argparse_utils'",
    f"\tsize mismatch for classifier.weight: {WRONG_SHAPE}",
    "ValueError: embed_dim (100) must be divisible by num_heads (12)",
    "KeyError: the word 'zebra' is out of vocabulary",
    "ValueError: 'my-encoder' is already used by a Transformers config, pick another name.",
    "ERROR: Could not find a version that satisfies the requirement mathplotlib (from versions: none)",
    "WeatherError: No API key configured. Set it in settings.toml.",
    "NotImplementedError: Loss function is not implemented for sparse targets",
    "Saving model checkpoint to runs/checkpoint-90\nwrote runs/checkpoint-90/trainer_state.json",
]


@pytest.mark.parametrize(
    ("slug", "log"),
    [pytest.param(slug, log, id=f"{slug}-{n}") for slug, logs in LOGS.items() for n, log in enumerate(logs)],
)
def test_a_report_of_the_fault_ranks_its_record_first(slug, log):
    assert [match.slug for match in diagnose_text(log)][:1] == [slug]


@pytest.mark.parametrize("log", LOOK_ALIKES)
def test_a_look_alike_matches_nothing(log):
    assert [match.slug for match in diagnose_text(log)] == []


@pytest.mark.parametrize(
    ("log", "slug", "advice"),
    [
        (
            f"RLOOConfig.__init__() {UNEXPECTED} 'response_length'",
            "online-trainer-arguments-changed",
            "`max_completion",
        ),
        (f"SFTConfig.__init__() {UNEXPECTED} 'jit_mode_eval'", "training-arguments-removed-in-v5", "torch_compile"),
        ("cannot import name 'is_peft_available' from 'trl' (/srv/trl)", "trl-helpers-removed", "transformers.utils"),
    ],
)
def test_a_name_in_a_shim_table_needs_no_signature_and_gets_its_own_advice(log, slug, advice):
    (match,) = diagnose_text(log)
    assert match.slug == slug
    assert advice in match.fix.splitlines()[0]
