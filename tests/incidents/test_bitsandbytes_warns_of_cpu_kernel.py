import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("bitsandbytes")

# The message comes as bitsandbytes is imported, so this needs a new process. The processor's flag is faked where
# bitsandbytes reads it, in its native library.
SCRIPT = """
import ctypes, logging, sys
ctypes.CDLL.has_avx512bf16_cpu = staticmethod(lambda: True)
from tests.support.runs import train_here
train_here("lora_sft", sys.argv[1], sys.argv[2], steps=1)
assert sys.modules["bitsandbytes.backends.cpu.ops"].gemm_4bit_forward_kernel is None, "the kernel was not sought"
logging.getLogger("bitsandbytes.backends.cpu.ops").warning("another warning")
"""


def test_a_lora_call_with_nothing_quantised_is_quiet(tiny_llama, tmp_path):
    command, offline = [sys.executable, "-c", SCRIPT, tiny_llama, tmp_path], os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "gemm_4bit_forward" not in done.stderr, done.stderr
    assert "another warning" in done.stderr
