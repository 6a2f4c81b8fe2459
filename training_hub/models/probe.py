"""Running a loaded model on a few tokens, to see whether another form of it gives the plain form's logits."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from training_hub.models.architectures import NEEDS_MORE, NOT_CAUSAL
from training_hub.models.prefix_tree import build_tree, tree_inputs
from training_hub.models.windows import longest_plain_row, narrow_windows, window_sizes

Rows = list[list[int]]
LayOut = Callable[[Rows], tuple[dict[str, Any], Rows]]
"""Rows -> the model's inputs, which are one row, and the place of each token in that."""

# Of the logits' spread. On real models, rounding reaches 1e-5 in float32, and 0.1 in 16 bits or fewer.
EXACT, ROUNDED = 1e-4, 0.25
LENGTH, COMMON = 16, 4


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    was_training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(was_training)


def _autocast_dtype(model: Any) -> torch.dtype | None:
    """In a 16-bit model, the trained parts are float32. And a hybrid's GPU kernels may take nothing but 16 bits."""
    # FSDP keeps its shards in float32, whatever it computes in.
    dtypes = {getattr(model, "gathered_dtype", None), *(weight.dtype for weight in model.parameters())}
    if half := next((dtype for dtype in (torch.bfloat16, torch.float16) if dtype in dtypes), None):
        return half
    if model.device.type == "cuda" and any(isinstance(part, torch.nn.Conv1d) for part in model.modules()):
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return None


@contextmanager
def probing(model: Any) -> Iterator[None]:
    """As exactly as the model allows."""
    dtype = _autocast_dtype(model)
    with torch.no_grad(), evaluating(model), torch.autocast(model.device.type, dtype, dtype is not None):
        yield


def tolerance(model: Any) -> float:
    is_exact = not _autocast_dtype(model) and all(weight.dtype == torch.float32 for weight in model.parameters())
    return EXACT if is_exact else ROUNDED


def probe_rows(model: Any, count: int) -> Rows:
    """Rows that start alike. Special tokens lie at either end of a vocabulary."""
    size = model.get_input_embeddings().weight.shape[0]
    rows = torch.randint(size // 20, size // 2, (count, LENGTH), generator=torch.Generator().manual_seed(0))
    rows[:, :COMMON] = rows[0, :COMMON].clone()
    return rows.tolist()


def plain_logits(model: Any, rows: Rows, *, use_cache: bool = False) -> Tensor:
    """[rows, tokens, vocabulary], on the CPU."""
    with probing(model):
        return model(input_ids=torch.tensor(rows, device=model.device), use_cache=use_cache).logits.float().cpu()


def is_finite(model: Any, autocast: AbstractContextManager[Any]) -> bool:
    with torch.no_grad(), evaluating(model), autocast:
        ids = torch.tensor(probe_rows(model, 1), device=model.device)
        return bool(model(input_ids=ids, use_cache=False).logits.amax(-1).isfinite().all())


def gaps(actual: Tensor, expected: Tensor) -> Tensor:
    """For each token, the error in its logits as a share of their spread."""
    usable = expected.abs() < 1e9  # some models rule tokens out with the lowest float
    actual, expected = (logits.where(usable, 0) for logits in (actual, expected))
    return ((actual - expected).std(-1) / expected.std(-1).clamp(min=1e-12)).flatten()


def why_unsound(model: Any) -> str | None:
    """Why the plain form itself is not the model that generates. Its loss would fall all the same."""
    (row,), half = probe_rows(model, 1), LENGTH // 2
    try:
        plain = plain_logits(model, [row])
    except (AttributeError, TypeError, ValueError) as error:
        return f"{NEEDS_MORE} ({error})"

    def differs(other: Tensor) -> bool:
        return bool(gaps(other, plain[:, : other.shape[1]]).median() > max(tolerance(model), 5 * EXACT))

    if differs(plain_logits(model, [row[:half]])):
        return NOT_CAUSAL
    if holds(lambda: differs(plain_logits(model, [row], use_cache=True))):
        return "this version of transformers runs it wrongly without a cache, so it needs a newer one"
    return None


def holds(check: Callable[[], bool]) -> bool:
    """A model may reject another form in any way, and has then said that it can't take it."""
    try:
        return check()
    except torch.OutOfMemoryError:
        raise
    except Exception:
        return False


def row_limit(model: Any, is_exact: Callable[[], bool], *, moves_tokens: bool = True) -> int:
    """The most tokens in a row for which a fast path is exact; 0 if it never is.

    `moves_tokens`: their places in the row are not their positions.
    """
    config = model.config.get_text_config()
    limit, windows = longest_plain_row(config) if moves_tokens else sys.maxsize, window_sizes(config).values()
    with narrow_windows(config):
        if limit and holds(is_exact):
            return limit
    return min(limit, *windows) if limit and windows and holds(is_exact) else 0


def packing_limit(model: Any) -> int:
    """For rows laid end to end. A convolution or a recurrence would carry one into the next."""

    def lay_out(rows: Rows) -> tuple[dict[str, Any], Rows]:
        inputs = packed_inputs([torch.tensor(row, device=model.device) for row in rows])
        return inputs, torch.arange(len(rows) * LENGTH).view(len(rows), -1).tolist()

    return row_limit(model, lambda: _keeps_rows_apart(model, lay_out))


def sharing_limit(model: Any) -> int:
    """For rows as a prefix tree."""

    def lay_out(rows: Rows) -> tuple[dict[str, Any], Rows]:
        tree = build_tree(rows)
        return tree_inputs(tree, model), tree.paths

    return row_limit(model, lambda: _keeps_rows_apart(model, lay_out))


def packed_inputs(rows: Sequence[Tensor]) -> dict[str, Tensor]:
    """With positions that restart, and neither a mask nor a cache, transformers keeps the rows apart."""
    positions = [torch.arange(len(row), device=row.device) for row in rows]
    return {"input_ids": torch.cat(list(rows))[None], "position_ids": torch.cat(positions)[None]}


def _keeps_rows_apart(model: Any, lay_out: LayOut) -> bool:
    first, other, last = probe_rows(model, 3)
    inputs, places = lay_out([first, last])
    logits, outputs = _run(model, inputs, places)
    _, swapped = _run(model, *lay_out([other, last]))
    # These two calls round alike. So a leak shows in the layer where it happens, even if 16 bits then round it away.
    leaks = any((outputs[layer] - swapped[layer]).norm() > EXACT * outputs[layer].norm() for layer in outputs)
    error = gaps(logits, plain_logits(model, [first, last]).flatten(0, 1)).mean()
    limit = tolerance(model)
    if limit > EXACT:  # rounding could hide that the model counts positions for itself
        positions = inputs["position_ids"]
        counted = torch.arange(positions.shape[1], device=positions.device)[None]
        limit = EXACT if logits.equal(_run(model, inputs | {"position_ids": counted}, places)[0]) else limit
    return not leaks and bool(error <= limit)


def _run(model: Any, inputs: dict[str, Any], places: Rows) -> tuple[Tensor, dict[Any, Tensor]]:
    """The logits of all rows, and each layer's output for the last."""
    outputs: dict[Any, Tensor] = {}

    def keep(layer: Any, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim == 3 and output.shape[:2] == inputs["input_ids"].shape:
            outputs[layer] = output[0, places[-1]].real.float()

    with probing(model), ExitStack() as hooks:
        for layer in model.modules():
            hooks.enter_context(layer.register_forward_hook(keep))
        return model(**inputs, use_cache=False).logits[0, list(chain(*places))].float().cpu(), outputs
