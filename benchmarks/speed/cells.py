"""One side doing one kind of work, in a process of its own, so that the peak memory is its own."""

import importlib.util
import json
import os
import statistics
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.processes import peak_memory
from benchmarks.speed.work import ALL_WORK, prompts


@dataclass(frozen=True)
class Measured:
    rows: list[dict[str, float]]
    memory: int
    """The peak on the GPU, or else that of all its processes."""

    @property
    def seconds(self) -> list[float]:
        return [row["wall_time_s"] for row in self.rows]

    def median(self, figure: str = "wall_time_s") -> float:
        return statistics.median(row[figure] for row in self.rows)

    def __str__(self) -> str:
        spread = f" ({min(self.seconds):.1f}-{max(self.seconds):.1f})" if len(self.rows) > 1 else ""
        return f"{self.median():.1f} s{spread}, {self.memory / 2**30:.1f} GiB"


@dataclass(frozen=True)
class Cells:
    model: str
    kept: Path
    """Each finished cell is saved here, and one that is already here is not run again."""
    warm_up: int = 0
    """Steps that come first, and don't count."""

    def measure(self, side: str, name: str, variant: str, steps: int) -> Measured:
        saved = self.kept / f"{side}-{name}-{variant}-{steps}.json"
        if not saved.exists():
            saved.write_text(json.dumps(asdict(self._run(side, name, variant, steps + self.warm_up))))
        return Measured(**json.loads(saved.read_text()))

    def _run(self, side: str, name: str, variant: str, steps: int) -> Measured:
        from transformers import AutoTokenizer

        work = ALL_WORK[name]
        os.environ["BENCHMARK_WORK"] = name
        with tempfile.TemporaryDirectory() as folder:
            rows = prompts(AutoTokenizer.from_pretrained(self.model), work, steps)
            Path(folder, "prompts.json").write_text(json.dumps(rows))
            python = vllm_python() if variant.startswith("vllm") else [sys.executable]
            memory = peak_memory([*python, "-m", __name__, side, name, variant, self.model, str(steps), folder])
            measured = json.loads(Path(folder, "rows.json").read_text())[self.warm_up :]
            return Measured(measured, measured[-1].get("device_bytes", memory))


def vllm_python() -> list[str]:
    """The command for an interpreter that has vLLM, if there is one: this one, or that of `make engines`."""
    from training_hub.sampling.vllm.engine import NO_USAGE_REPORTS, ON_CPU

    variables = {**NO_USAGE_REPORTS, "VLLM_HOST_IP": "127.0.0.1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    variables |= ON_CPU if os.getenv("CUDA_VISIBLE_DEVICES") == "" else {}
    python = Path(sys.executable if importlib.util.find_spec("vllm") else ".nox/vllm/bin/python")
    return ["env", *(f"{name}={value}" for name, value in variables.items()), str(python)] if python.exists() else []


def run_here(side: str, name: str, variant: str, model: str, steps: str, folder: str) -> None:
    module = importlib.import_module(f"benchmarks.speed.{side}")
    rows = json.loads(Path(folder, "prompts.json").read_text())
    measured = module.measure(ALL_WORK[name], model, rows, int(steps), Path(folder, "run"), variant)
    Path(folder, "rows.json").write_text(json.dumps(measured))


if __name__ == "__main__":
    run_here(*sys.argv[1:])
