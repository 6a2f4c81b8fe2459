"""A model registered with ART's `LocalBackend`, behind calls that block. Two services can stand behind it."""

import asyncio
from collections.abc import Coroutine, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

import art
import art.local.backend
from tqdm import tqdm

from training_hub.backends.art.chat import Chat
from training_hub.backends.art.service import Service, ServiceBackend
from training_hub.backends.art.store import Store
from training_hub.errors import TrainingError
from training_hub.rl.loss import require_small_gap
from training_hub.rl.plan import GrpoPlan
from training_hub.sampling.base import Sampler
from training_hub.trainer.run import State

T = TypeVar("T")


class UntrackedModel(art.TrainableModel):
    def _get_wandb_run(self) -> None:
        """ART would upload to Weights & Biases whenever a key is set. Only the run's own trackers report."""


class Engine:
    backend: Any
    sampler: Sampler
    state: State
    """What the run's checkpoints keep."""
    chat: Chat | None = None
    """Our service's side of the rollouts' requests."""

    def __init__(self, plan: GrpoPlan, store: Store) -> None:
        self.plan, self.store = plan, store
        self.model: Any = None
        # ART would draw a bar for every step, across the supervisor's own.
        art.local.backend.tqdm = SimpleNamespace(tqdm=partial(tqdm, disable=True))
        # Not `asyncio.run`, which would wait at its end for a rollout that ignores being cancelled.
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._loop.run_until_complete(work)

    def start(self) -> None:
        """Serve the model's weights as they are now."""
        raise NotImplementedError

    def _register(self, port: int, key: str, config: dict[str, Any] | None = None) -> None:
        settings = self.plan.settings
        self.model = UntrackedModel(
            name=settings.art_model_name,
            project=settings.art_project,
            base_model=settings.model_path,
            report_metrics=[],
            _internal_config=config,
        )
        self.run(self.model.register(self.backend, {"server_args": {"port": port, "api_key": key}}))

    def _train(self, groups: list[Any]) -> dict[str, float]:
        raise NotImplementedError

    def train(self, trajectories: Sequence[Sequence[Any]]) -> dict[str, float]:
        """One step on these groups. Returns the figures of its update."""
        run, step = self.plan.run, self.plan.run.step + 1
        run.link.phase("training: updating the weights")
        groups = [art.TrajectoryGroup(group) for group in trajectories if group]
        figures = self._train(groups)
        if (reached := self.run(self.model.get_step())) != step:
            raise TrainingError(f"ART is at step {reached}, not {step}. Does another program use {self.store.folder}?")
        self.store.keep_only(step)
        try:
            self.run(self.model.log(groups, split="train", metrics=figures, step=step))
        except (TypeError, ValueError, AttributeError) as error:  # its table takes only text as a message's content
            run.warn(f"ART can't log these trajectories ({type(error).__name__}). Training is not affected.")
        return figures

    def close(self) -> None:
        self.run(self.backend.close())


class BuiltinEngine(Engine):
    def __init__(self, plan: GrpoPlan, store: Store) -> None:
        super().__init__(plan, store)
        service = self._service = Service(plan, store)
        self.sampler, self.state, self.chat = service.sampler, service.learner, service.chat
        self.backend = ServiceBackend(service, str(store.root))

    def start(self) -> None:
        self._register(self._service.server.port, self._service.server.key)

    def _train(self, groups: list[Any]) -> dict[str, float]:
        settings = self.plan.settings
        if not groups:  # nothing was scored, and ART would skip the step
            self.store.checkpoint(self.plan.run.step + 1).mkdir()
            return self._service.learner.update([])
        options = {"learning_rate": settings.learning_rate, "scale_rewards": settings.scales_rewards}
        result = self.run(self.backend.train(self.model, groups, **options))
        if settings.max_sampler_gap or not self._service.chat.other_temperature:
            require_small_gap(result.metrics, settings, self.plan.run.step + 1, exact=self._service.exact)
        return {name: value for name, value in result.metrics.items() if "/" not in name}  # without ART's own counts
