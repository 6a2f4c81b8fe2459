"""The look of the plots in docs/performance.md."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

OURS, PEER, PEER_DEFAULTS = "training-hub", "TRL, tuned", "TRL, defaults"


@contextmanager
def chart(path: Path, panels: int = 1) -> Iterator[Sequence[Any]]:
    """Axes side by side, saved on leaving."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    row = figure.subplots(1, panels, squeeze=False, sharey=True)[0]
    yield row
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
    row[-1].legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
