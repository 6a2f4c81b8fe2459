"""The model that a run starts from: checked without its weights, and then loaded."""

import copy
import hashlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, GenerationConfig
from transformers.utils import cached_file, logging

from training_hub.data.cache import digest_of
from training_hub.errors import ArgumentError, TrainingError
from training_hub.models import quantised
from training_hub.models.adapters import merged
from training_hub.models.added_tokens import grow
from training_hub.models.architectures import head_of, why_unfit
from training_hub.runs.exports import RECORD_FILE
from training_hub.runs.files import read_json, weight_files
from training_hub.runs.loading import auto_class
from training_hub.settings.adapter import FIXED, find_adapter

SAMPLED_BLOCKS, BLOCK_BYTES = 256, 2**16
PROCESSOR_FILES = (
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "audio_tokenizer_config.json",
    "chat_template.json",
)


def folder_fingerprint(folder: Path) -> str:
    return files_fingerprint([folder / "config.json", *weight_files(folder)])


def files_fingerprint(paths: list[Path]) -> str:
    """By content, so a moved model is the same model. Of a file over 16 MB, blocks spread over it are read."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, paths):
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, max(size // SAMPLED_BLOCKS, BLOCK_BYTES)):
                file.seek(start)
                digest.update(file.read(BLOCK_BYTES))
    return digest.hexdigest()


class SourceModel:
    def __init__(self, path: str, trust_remote_code: bool = False, *, merges: bool = True) -> None:
        """For an adapter's folder, this is its base. If it `merges`, that loads with the adapter merged in."""
        logging.disable_progress_bar()
        self.adapter, self._merges = find_adapter(path), merges
        path = self.adapter.base if self.adapter else path
        self._is_local = Path(path).is_dir()
        self.path = str(Path(path).absolute()) if self._is_local else path
        self.trust_remote_code = trust_remote_code
        self._trust = {"trust_remote_code": trust_remote_code}
        self.grown_to: int | None = None
        """The number of embeddings that the model is given as it loads, where it has too few."""
        if self.adapter:
            self.grown_to = (read_json(self.adapter.folder / RECORD_FILE) or {}).get("added_embeddings_up_to")
        try:
            self.config = AutoConfig.from_pretrained(path, **self._trust)
            # What is trained and exported is plain.
            found = [
                vars(part).pop("quantization_config", None) for part in (self.config, self.config.get_text_config())
            ]
            self.stored = next(map(quantised.Stored, filter(None, found)), None)
            self.auto_class = auto_class(self.config)
            self.outline = self.skeleton()
        except ImportError as error:
            raise _lacks_library(path, error) from None
        except (OSError, ValueError) as error:
            raise ArgumentError(
                f"model_path={path!r} is not a causal language model that transformers can load: "
                f"{str(error).splitlines()[0]} Check the name, or give the folder of a whole model."
            ) from None
        if reason := why_unfit(self.config, self.outline):
            raise self.unfit(reason)

    @property
    def start(self) -> str:
        """`model_path`, as it holds from any working directory."""
        return str(self.adapter.folder) if self.adapter else self.path

    @cached_property
    def identity(self) -> str:
        """The fingerprint, with the adapter's."""
        if not self.adapter:
            return self.fingerprint
        maths = [self.adapter.config.get(key) for key in FIXED.values()]
        return f"{self.fingerprint}+{digest_of(files_fingerprint([self.adapter.weights]), maths)}"

    def unfit(self, reason: str) -> ArgumentError:
        return ArgumentError(
            f"{self.path} ({type(self.outline).__name__}) can't be trained to continue a text: {reason}. "
            "Give a causal language model, or an image-text model that holds one."
        )

    def require_trainable_weights(self) -> None:
        path = self.path
        if self.stored:
            self.stored.expanding(path)
        if self._is_local and not weight_files(Path(path)):
            raise ArgumentError(f"{path} has no weights (*.safetensors). Give the folder that save_pretrained wrote.")

    @cached_property
    def fingerprint(self) -> str:
        """Of the model as it was when this was first asked for."""
        if self._is_local:
            return folder_fingerprint(Path(self.path))
        return Path(cached_file(self.path, "config.json")).parent.name  # the hub's commit

    def skeleton(self, dtype: torch.dtype = torch.float32) -> Any:
        """The model on the meta device: names and shapes, and no memory."""
        config = copy.deepcopy(self.config)
        with torch.device("meta"):
            # A model's plain constructor would ignore the dtype.
            model = self.auto_class.from_config(config, dtype=dtype, **self._trust)
            if self.grown_to:
                grow(model, self.grown_to)
        return model

    def load(self, dtype: torch.dtype | str, *, kept: bool = True, expanded: bool = True, **options: Any) -> Any:
        """The weights that `fingerprint` stands for. Not `kept`: they are read once, and dropped.

        Not `expanded`: weights that bitsandbytes stored stay quantised.
        """
        if not (self.adapter and self._merges):
            return self._load(dtype, kept, expanded, options)
        # In float32, and so on the CPU, where there is most room.
        device = options.pop("device_map", {"": "cpu"})[""]
        model = merged(self._load(torch.float32, kept, expanded, options), self.adapter)
        self._note_tying(model)
        for weight in model.parameters() if isinstance(dtype, torch.dtype) else ():
            weight.data = weight.data.to(dtype)
        return model.to(device)

    def _load(self, dtype: torch.dtype | str, kept: bool, expanded: bool, options: dict[str, Any]) -> Any:
        self.require_unchanged()
        options |= {} if self._is_local else {"revision": self.fingerprint}
        if self.stored:
            options = {"device_map": {"": "cpu"}} | self.stored.expanding(self.path) | options
        try:
            model, report = self.auto_class.from_pretrained(
                self.path, dtype=dtype, output_loading_info=True, **self._trust, **options
            )
        except ImportError as error:
            raise _lacks_library(self.path, error) from None
        if self.stored and expanded:
            quantised.expand(model, dtype if isinstance(dtype, torch.dtype) else torch.float32)
        if kept:
            _unmap(model)
        self.require_unchanged()
        if missing := sorted(report["missing_keys"]):
            raise ArgumentError(
                f"{self.path} lacks {len(missing)} of its architecture's weights, such as {missing[0]}, and training "
                "would start them at random. Give a whole causal language model."
            )
        self._note_tying(model)
        if self.grown_to:
            grow(model, self.grown_to)
        return model

    def _note_tying(self, model: Any) -> None:
        """A file with two different matrices loads untied whatever its config says, and must be exported so."""
        if head_of(model).weight is not model.get_input_embeddings().weight:
            for config in (self.config, model.config):
                untie(config)

    def processor_files(self) -> list[Path]:
        """What prepares images and sound for the towers. Loading a processor would need their libraries."""
        if self._is_local:
            folder = Path(self.path)
            return [*filter(Path.is_file, map(folder.joinpath, PROCESSOR_FILES)), *folder.glob("*processing_*.py")]
        options = {"revision": self.fingerprint, "_raise_exceptions_for_missing_entries": False}
        options["_raise_exceptions_for_connection_errors"] = False
        return [Path(path) for name in PROCESSOR_FILES if (path := cached_file(self.path, name, **options))]

    def require_unchanged(self) -> None:
        if self._is_local and self.fingerprint != folder_fingerprint(Path(self.path)):
            raise TrainingError(
                f"The weights or the config in {self.path} changed while this run was using them, so they are not "
                "the model that it trained. Put the earlier files back, and call again to resume."
            )

    @cached_property
    def generation_config(self) -> Any:
        try:
            return GenerationConfig.from_pretrained(self.path)
        except OSError:
            return GenerationConfig.from_model_config(self.config)

    def stop_ids(self, template_ids: list[int]) -> list[int]:
        """The chat template's end of turn, then what the model stops on already."""
        known = self.generation_config.eos_token_id
        return list(dict.fromkeys([*template_ids, *([known] if isinstance(known, int) else known or ())]))

    @property
    def hard_limit(self) -> int | None:
        """The most tokens that the model can read. Learnt positions end there; rotary ones go on."""
        config = self.config.get_text_config()
        return None if getattr(config, "rope_parameters", None) else getattr(config, "max_position_embeddings", None)

    def require_room(self, tokens: int, setting: str, warn: Callable[[str], None]) -> None:
        limit = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        if limit is None or tokens <= limit:
            return
        problem = f"Sequences reach {tokens} tokens, and the model was made for {limit}. Lower {setting}."
        if self.hard_limit is not None:
            raise ArgumentError(problem)
        warn(problem)


def untie(config: Any) -> None:
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False


def _lacks_library(path: str, error: ImportError) -> ArgumentError:
    return ArgumentError(f"{path} needs a library that is missing, so install that. {' '.join(str(error).split())}")


def _unmap(model: Any) -> None:
    """On a CPU, loaded weights are views of their file, and would change if that were written to."""
    for parameter in model.parameters():
        is_plain = parameter.device.type == "cpu" and type(parameter) is torch.nn.Parameter
        # A weight whose type was converted owns its memory already, and a second copy would raise the peak.
        if is_plain and not parameter.untyped_storage().resizable():
            parameter.data = parameter.data.clone()
