"""The device that a process trains on, and the number format that it computes in."""

import ctypes
import os
import platform
from pathlib import Path

import psutil
import torch

from training_hub.errors import ArgumentError
from training_hub.settings.run import RunSettings
from training_hub.supervisor.gpus import claim_gpu

# A file that only a GPU's driver makes -> the build of torch that uses that GPU. The second is WSL's.
DRIVERS = {"/dev/nvidiactl": "CUDA", "/usr/lib/wsl/lib/libcuda.so.1": "CUDA", "/dev/kfd": "ROCm"}
# Model types whose activations pass 65,504, the largest float16.
OVERFLOWS_FLOAT16 = ("gemma2", "gemma3", "glm4", "plamo2")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def _asks_for_cpu() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")


def set_up_device(processes: int) -> torch.device:
    if torch.cuda.is_available():
        device = torch.device("cuda", claim_gpu(torch.cuda.device_count()))
        torch.cuda.set_device(device)
        # cuDNN's attention builds a graph for each new shape, and nearly every micro-batch has one.
        torch.backends.cuda.enable_cudnn_sdp(False)
        return device
    if torch.backends.mps.is_available() and processes == 1 and not _asks_for_cpu():  # MPS has no collectives
        return torch.device("mps", 0)
    _keep_freed_memory()
    return torch.device("cpu")


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each step would pay to touch their pages again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Before 2.35, glibc refuses more than 32 MiB. The second setting alone would map every block over 128 KiB.
        if mallopt(M_MMAP_THRESHOLD, 2**27) or mallopt(M_MMAP_THRESHOLD, 2**25):
            mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def unused_gpu(device: torch.device) -> str | None:
    """A warning, if this machine has a GPU that torch can't use."""
    build = next((build for path, build in DRIVERS.items() if Path(path).exists()), None)
    if device.type != "cpu" or build is None or _asks_for_cpu():
        return None
    if version := torch.version.cuda if build == "CUDA" else torch.version.hip:
        why = f"can't use it. Check that the driver supports {build} {version}, and that this job was given the GPU"
    else:
        why = f"was built without {build}. Install a {build} build of torch"
    return (
        f"Training on the CPU: this machine has a GPU, but torch {torch.__version__} {why}. "
        "To choose the CPU, set CUDA_VISIBLE_DEVICES to nothing."
    )


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).name
    return "Apple's GPU (MPS)" if device.type == "mps" else "the CPU"


def total_memory(device: torch.device) -> int:
    """All that this process could have, not what is free now, so that a resumed run cuts its batches alike."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    memory = psutil.virtual_memory().total + psutil.swap_memory().total
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (limit := container.read_text().strip()).isdecimal():
        memory = min(memory, int(limit))
    return memory // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def choose_precision(settings: RunSettings, device: torch.device, model_type: str) -> torch.dtype:
    """The type in which matrices are multiplied."""
    if settings.fp16:
        return torch.float16
    if device.type != "cuda" or settings.bf16 is False:
        return torch.bfloat16 if settings.bf16 else torch.float32
    if torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    weights_in_bf16 = getattr(settings, "train_dtype", None) == "bfloat16"
    if settings.bf16 or weights_in_bf16:
        raise ArgumentError(
            f"This GPU has no bfloat16. Leave {'train_dtype' if weights_in_bf16 else 'bf16'} unset: it then computes "
            "in float16 with loss scaling, or in float32 with fp16=False."
        )
    return torch.float32 if settings.fp16 is False or model_type.startswith(OVERFLOWS_FLOAT16) else torch.float16
