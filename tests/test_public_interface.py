"""Released names and signatures. A change that fails here breaks users' programs; adding to the lists is fine."""

import inspect

import pytest

import training_hub as th
from training_hub.settings import peer
from training_hub.settings.calls import CALLS

NAMES = """
    sft lora_sft osft grpo lora_grpo TrainingResult TrainingHubError estimate evaluate export plot_loss guard
    binary_reward tool_call_reward TrainingHubCallback TrainingHubContext TrainingHubControl
    Algorithm Backend AlgorithmRegistry create_algorithm
    SFTAlgorithm OSFTAlgorithm LoRASFTAlgorithm GRPOAlgorithm LoRAGRPOAlgorithm
    InstructLabTrainingSFTBackend MiniTrainerOSFTBackend UnslothLoRABackend ARTLoRAGRPOBackend VeRLLoRAGRPOBackend
    BasicEstimator OSFTEstimator OSFTEstimatorExperimental LoRAEstimator QLoRAEstimator
"""
POSITIONAL = {
    "sft": "model_path data_path ckpt_output_dir",
    "lora_sft": "model_path data_path ckpt_output_dir",
    "osft": "model_path data_path unfreeze_rank_ratio effective_batch_size max_tokens_per_gpu max_seq_len "
    "learning_rate ckpt_output_dir",
    "grpo": "model_path ckpt_output_dir data_path",
    "lora_grpo": "model_path ckpt_output_dir data_path",
    "estimate": "training_method num_gpus gpu_memory model_path batch_size max_seq_len max_tokens_per_gpu use_liger "
    "verbose trust_remote_code unfreeze_rank_ratio lora_r",
    "plot_loss": "ckpt_output_dirs",
    "create_algorithm": "algorithm_name backend_name",
    "binary_reward": "reward_value threshold",
    "tool_call_reward": "model_response expected_name expected_args",
}
EVERY_CALL = """
    backend seed save_steps save_total_limit save_dtype save_samples checkpoint_at_epoch force_resume stall_timeout
    max_restarts max_tokens_per_gpu bf16 gradient_checkpointing trust_remote_code callbacks num_epochs learning_rate
    lr_scheduler lr_scheduler_kwargs warmup_steps beta1 beta2 eps weight_decay max_grad_norm nproc_per_node nnodes
    node_rank rdzv_id rdzv_endpoint master_addr master_port wandb_project wandb_entity wandb_run_name
    tensorboard_log_dir
    mlflow_tracking_uri mlflow_experiment_name mlflow_run_name eval_data_path eval_steps validation_split data_config
    data_columns data_encoding data_output_dir skip_broken_rows max_dropped_share chat_tmpl_path chat_template_kwargs
"""
SUPERVISED = """
    max_steps effective_batch_size max_seq_len long_rows unmask_messages is_pretraining block_size document_column_name
    use_processed_dataset dataset_type field_messages field_instruction field_input field_output
"""
GRPO = """
    reward_fn reward_weights reward_timeout reward_load_timeout reward_workers reward_memory_mb num_iterations n_train
    n_val prompt_batch_size group_size max_tokens max_prompt_length temperature loss_type scale_rewards beta use_dr_grpo
    num_passes epsilon epsilon_high max_resamples iteration_callback system_prompt data_source rollout_fn tasks
    concurrency sampler gpu_memory_utilization tensor_parallel_size enforce_eager
"""
LORA = " lora_r lora_alpha target_modules merge "
KEYWORDS = {
    "sft": SUPERVISED + "distributed_backend train_dtype",
    "osft": SUPERVISED + "distributed_backend train_dtype target_patterns",
    "lora_sft": f"""{SUPERVISED} {LORA} lora_dropout use_rslora use_dora init_lora_weights rank_pattern alpha_pattern
        micro_batch_size gradient_accumulation_steps load_in_4bit load_in_8bit bnb_4bit_quant_type
        bnb_4bit_compute_dtype bnb_4bit_use_double_quant""",
    "grpo": GRPO,
    "lora_grpo": GRPO + LORA,
}


def test_names():
    assert sorted(th.__all__) == sorted(NAMES.split())
    assert all(getattr(th, name).__name__ == name for name in th.__all__)


@pytest.mark.parametrize("name", POSITIONAL)
def test_positional_arguments(name):
    parameters = inspect.signature(getattr(th, name)).parameters.values()
    assert [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD] == POSITIONAL[name].split()


@pytest.mark.parametrize("call", KEYWORDS)
def test_keywords_exist_and_are_documented(call):
    assert set((EVERY_CALL + KEYWORDS[call]).split()) <= inspect.signature(getattr(th, call)).parameters.keys()
    assert [name for name, field in CALLS[call].model_fields.items() if not field.description] == []


def test_each_of_the_peers_arguments_has_one_treatment():
    ours = {name for kind in CALLS.values() for name in kind.model_fields}
    tables = [ours, peer.ALIASES, peer.HINTS, peer.REFUSED]
    assert sum(map(len, tables)) == len(set().union(*tables))
    assert set(peer.ALIASES.values()) <= ours
