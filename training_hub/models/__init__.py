"""Loading a model, adapting it, running it on micro-batches, and exporting it."""

import logging


def _concerns_us(record: logging.LogRecord) -> bool:
    """That kernel is for the repacked weights that `quantised.keep_trainable` rules out, so no run misses it."""
    return "gemm_4bit_forward" not in str(record.msg)


# peft imports bitsandbytes to make or load any adapter, quantised or not, and the import logs this.
logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(_concerns_us)
