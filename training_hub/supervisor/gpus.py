"""Which GPU a rank and its workers take. Nothing here imports torch."""

import os

from training_hub.errors import ArgumentError

worker_variables: dict[str, str] = {}
"""What this rank's reward and tool workers get on top of its own environment. `claim_gpu` fills it."""


def claim_gpu(visible: int) -> int:
    """The number of this rank's GPU, among the `visible` ones."""
    index = int(os.environ.get("LOCAL_RANK", 0))
    if index >= visible:
        # With --gpus-per-task, srun shows each task its own GPUs alone, numbered from 0.
        if os.environ.get("SLURM_STEP_NUM_TASKS") != os.environ.get("WORLD_SIZE", "1"):
            raise ArgumentError(f"There are more processes than GPUs ({visible}). Lower nproc_per_node.")
        index %= visible
    worker_variables.clear()
    if "LOCAL_RANK" in os.environ:
        name = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
        gpus = os.environ[name].split(",") if name in os.environ else list(map(str, range(visible)))
        # A swap, so that "cuda" is the rank's GPU and a spare one, where a judge model may sit, keeps its number.
        gpus[0], gpus[index] = gpus[index], gpus[0]
        worker_variables.update({name: ",".join(gpus), "LOCAL_RANK": "0"})
    return index
