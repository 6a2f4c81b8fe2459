"""Our model service: the built-in sampler and loss, in the shape in which ART's `LocalBackend` calls one."""

from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

from art.local.backend import LocalBackend
from art.preprocessing.pack import packed_tensors_from_dir

from training_hub.backends.art.batcher import Batcher
from training_hub.backends.art.chat import Chat
from training_hub.backends.art.packing import pack, unpack
from training_hub.backends.art.server import LOOPBACK, ChatServer
from training_hub.backends.art.store import Store
from training_hub.backends.art.turns import turns_of
from training_hub.models.logprobs import Example
from training_hub.rl.grpo import builtin_sampler
from training_hub.rl.loss import Episode, Policy, group_advantages, is_float32
from training_hub.rl.plan import GrpoPlan
from training_hub.trainer.loop import Learner

ROLLOUT: ContextVar[str] = ContextVar("rollout", default="")
"""Which rollout of its round the running task is."""


class Service:
    def __init__(self, plan: GrpoPlan, store: Store) -> None:
        self._run, self._store = plan.run, store
        plan.load_model()
        self.exact = is_float32(plan.model)
        # A rollout's request may choose its temperature, and the loss must correct for that.
        policy = Policy(plan.model, plan.settings, on_policy=self.exact and not plan.settings.rollout_fn)
        self.learner = Learner(plan, policy.loss_of)
        self.sampler = builtin_sampler(plan)
        self.chat = Chat(Batcher(self.sampler), plan.tokenizer, plan.settings, plan.model.source.hard_limit)
        self.server = ChatServer(self.chat)

    async def start_openai_server(self, config: Any) -> tuple[str, int]:
        return LOOPBACK, self.server.port

    async def train(self, disk_packed_tensors: Any, *_: Any) -> AsyncIterator[dict[str, float]]:
        yield self.learner.update(unpack(packed_tensors_from_dir(**disk_packed_tensors)))
        self._store.checkpoint(self._run.step + 1).mkdir(exist_ok=True)

    def close(self) -> None:
        self.server.close()
        self.chat.batcher.close()


class ServiceBackend(LocalBackend):
    """ART's backend, given our service in the place of Unsloth's."""

    def __init__(self, service: Service, path: str) -> None:
        super().__init__(in_process=True, path=path)
        self._service = service

    async def _get_service(self, model: Any) -> Service:
        return self._service

    def _model_inference_name(self, model: Any, step: int | None = None) -> str:
        return "#".join(filter(None, (super()._model_inference_name(model, step), ROLLOUT.get())))

    def _get_packed_tensors(self, model: Any, groups: list[Any], *, scale_rewards: bool, **_: Any) -> Any:
        episodes = [
            Episode(Example.of(prompt, completion.ids), advantage, completion.logprobs)
            for group in groups
            for trajectory, advantage in zip(
                group, group_advantages([each.reward for each in group], scale=scale_rewards), strict=True
            )
            for prompt, completion in turns_of(trajectory, self._service.chat.prompt_ids)
            if advantage is not None
        ]
        return pack(episodes)

    async def close(self) -> None:
        self._service.close()
        await super().close()
