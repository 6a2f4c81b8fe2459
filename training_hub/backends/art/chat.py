"""OpenAI's chat completions, in and out of token ids."""

import json
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from training_hub.backends.art.batcher import Batcher
from training_hub.backends.art.turns import as_choice
from training_hub.data.messages import read_messages
from training_hub.data.renderer import Renderer
from training_hub.data.replies import Reply, ReplyParser, parse_reply
from training_hub.data.rows import BrokenRow
from training_hub.data.tools import read_tools
from training_hub.errors import ArgumentError
from training_hub.sampling.base import Completion, Decoding, Request
from training_hub.settings.grpo import GrpoSettings
from training_hub.trainer.order import derive_seed


class ChatRequest(BaseModel):
    """What would draw from another policy than the one trained (top_p, a penalty, a grammar) is refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    model: str
    messages: list[Any] = Field(min_length=1)
    tools: list[Any] | None = None
    tool_choice: Literal["auto", "none"] = "auto"
    parallel_tool_calls: bool = True
    n: int = Field(default=1, ge=1, le=1024)
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    stop: str | list[str] = []
    seed: int | None = None
    stream: bool = False
    top_p: float = Field(default=1, ge=1, le=1)
    frequency_penalty: float = Field(default=0, ge=0, le=0)
    presence_penalty: float = Field(default=0, ge=0, le=0)
    top_logprobs: Literal[0] = 0
    # Every answer has its tokens, their logprobs and the usage, and the rest are labels.
    logprobs: Any = None
    return_token_ids: Any = None
    stream_options: Any = None
    user: Any = None
    metadata: Any = None
    store: Any = None


def read_request(body: Any) -> ChatRequest:
    try:
        given = {name: value for name, value in body.items() if value is not None} if isinstance(body, dict) else body
        return ChatRequest.model_validate(given)
    except ValidationError as error:
        problems = [
            f"{problem['loc'][0] if problem['loc'] else 'body'} ({problem['msg']})" for problem in error.errors()
        ]
        raise ArgumentError(f"The model service can't apply {'; '.join(problems)}. Remove or correct it.") from None


def _prose(reply: Reply) -> dict[str, Any]:
    """The message, less its calls. Reasoning stays in the content, unless its tags are lost with the special tokens."""
    if not reply.written.endswith(reply):
        return {"content": reply.content} | ({"reasoning_content": reply.reasoning} if reply.reasoning else {})
    length = reply.answer.find(reply.content) + len(reply.content)
    return {"content": (reply.removesuffix(reply.answer) + reply.answer[:length]).strip()}


class Chat:
    """`complete` is for any thread. `window` is the most tokens that the model can take, if it has such a limit."""

    def __init__(self, batcher: Batcher, tokenizer: Any, settings: GrpoSettings, window: int | None) -> None:
        self.batcher, self._settings, self._window = batcher, settings, window
        self._tokenizer, self._renderer = tokenizer, Renderer(tokenizer, settings.chat_template_kwargs)
        self._parser = ReplyParser(tokenizer)
        self._lock = threading.Lock()
        self._asked: Counter[int] = Counter()
        self._decoding = Decoding(settings.max_tokens, settings.temperature, frozenset())
        self._step = 0
        self.remarks: set[str] = set()
        """What the user should be warned of."""
        self.other_temperature = False
        """A rollout has asked for one, so `sampler_gap` no longer measures the sampler."""

    def round(self, step: int, decoding: Decoding) -> AbstractContextManager[None]:
        """Requests are served inside this, with `decoding` as their default."""
        with self._lock:
            self._step, self._decoding = step, decoding
            self._asked.clear()
        return self.batcher.opened()

    def prompt_ids(self, messages: list[Any], tools: Any) -> list[int]:
        with self._lock:
            try:
                rendered = self._renderer.prompt(read_messages(messages), read_tools(tools))
            except BrokenRow as error:
                raise ArgumentError(f"Can't encode the conversation: {error}.") from None
            self.remarks.update([f"In a rollout's prompt, {note}." for note in rendered.notes])
            return list(self._renderer.ids(rendered).tolist())

    def complete(self, body: Mapping[str, Any]) -> dict[str, Any]:
        request = read_request(body)
        prompt = self.prompt_ids(request.messages, request.tools)
        decoding, seeds = self._decoding_for(request, len(prompt)), self._seeds(request, prompt)
        completions = self.batcher.sample(Request(prompt, seeds), decoding)
        with self._lock:
            choices = [self._choice(request, prompt, *drawn) for drawn in zip(completions, seeds, strict=True)]
        used = sum(len(choice["logprobs"]["content"]) for choice in choices)
        return {
            "id": f"chatcmpl-{seeds[0]:x}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request.model,
            "choices": [choice | {"index": index} for index, choice in enumerate(choices)],
            "usage": {"prompt_tokens": len(prompt), "completion_tokens": used, "total_tokens": len(prompt) + used},
        }

    def _decoding_for(self, request: ChatRequest, length: int) -> Decoding:
        settings, usual = self._settings, self._decoding
        if length > settings.max_prompt_length:
            raise ArgumentError(f"The prompt has {length} tokens, and max_prompt_length={settings.max_prompt_length}.")
        if self._window and length >= self._window:
            raise ArgumentError(f"The prompt has {length} tokens, and the model takes {self._window} in all.")
        limits = [request.max_completion_tokens or request.max_tokens or usual.max_tokens]
        limits += [settings.max_tokens if settings.given("max_tokens") else settings.max_prompt_length]
        limits += [self._window - length] if self._window else []
        temperature = usual.temperature if request.temperature is None else request.temperature
        if temperature not in (usual.temperature, settings.temperature):
            self.other_temperature = True
            self.remarks.add(
                f"A rollout asks for another temperature than the loss's, temperature={settings.temperature:g}. "
                "Importance weights correct for that only in part: give the run the same one."
            )
        return replace(usual, max_tokens=min(limits), temperature=temperature)

    def _seeds(self, request: ChatRequest, prompt: list[int]) -> list[int]:
        """The model's name says which rollout asks, so its samples don't depend on the order of the requests."""
        if (key := request.seed) is None:
            with self._lock:
                key = derive_seed(self._settings.seed, self._step, request.model.partition("#")[2], str(prompt))
                self._asked[key] += 1
                key += self._asked[key]
        return [derive_seed(key, index) for index in range(request.n)]

    def _choice(self, request: ChatRequest, prompt: list[int], completion: Completion, seed: int) -> dict[str, Any]:
        ids = completion.ids if completion.truncated else completion.ids[:-1]
        reply = self._parser.parse(prompt, ids, request.tools)
        stops = [request.stop] if isinstance(request.stop, str) else request.stop
        if found := [(reply.index(stop), stop) for stop in stops if stop and stop in reply]:
            at, stop = min(found)
            reply, ids = parse_reply(reply[:at], request.tools), ids[: self._tokens_until(ids, stop)]
            share = len(ids) / len(completion.ids)
            completion = Completion(ids, completion.logprobs[: len(ids)], completion.entropy * share, truncated=False)
        choice = as_choice(prompt, completion, str(reply))
        # A call that doesn't parse leaves all as prose.
        if request.tools and request.tool_choice == "auto" and reply.calls and not reply.malformed:
            listed = [
                {
                    "id": f"{derive_seed(seed, index):09x}"[:9],
                    "type": "function",
                    "function": call | {"arguments": json.dumps(call["arguments"])},
                }
                for index, call in enumerate(reply.calls if request.parallel_tool_calls else reply.calls[:1])
            ]
            prose = _prose(reply)
            choice["message"] |= prose | {"content": prose["content"] or None, "tool_calls": listed}
            choice["finish_reason"] = "tool_calls"
        elif reply.reasoning and not reply.calls and not reply.written.endswith(reply):
            choice["message"] |= _prose(reply)
        return choice

    def _tokens_until(self, ids: list[int], stop: str) -> int:
        counts = range(1, len(ids) + 1)
        return next(count for count in counts if stop in self._tokenizer.decode(ids[:count], skip_special_tokens=True))
