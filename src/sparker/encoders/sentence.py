"""Models of the sentence-transformers library, run as their own configuration specifies."""

import importlib.metadata
import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sparker.core.errors import InputError
from sparker.encoders.downloads import load_or_download
from sparker.encoders.tokenization import serialize_tokenizer, validate_tokenizer
from sparker.encoders.weights import validate_loaded_weights

MODULES_FILE = "modules.json"
POOLING_MODES = {"mean": "mean", "first": "cls"}
"""The library's name for each explicit value of ``encoder.pooling``."""


def find_modules_file(name: str) -> Path | None:
    """Return the modules.json of a sentence-transformers model, or None for any other model."""
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    if Path(name).is_dir():
        path = Path(name, MODULES_FILE)
        return path if path.is_file() else None
    if isinstance(cached := try_to_load_from_cache(name, MODULES_FILE), str):
        return Path(cached)
    # The client does not cache a mirror's 404, and later runs must work without a network.
    marker = Path(constants.HF_ASSETS_CACHE, "sparker", "plain-models", name.replace("/", "--"))
    if marker.exists():
        return None
    try:
        return Path(hf_hub_download(name, MODULES_FILE))
    except errors.EntryNotFoundError as error:
        if _is_not_found(error):
            with suppress(OSError):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
        elif name.startswith("sentence-transformers/"):
            raise
        else:
            print(
                f"sparker: The Hub is unreachable, so {name} is assumed not to be a "
                "sentence-transformers model. Run once with a connection to check.",
                file=sys.stderr,
            )
    return None


def _is_not_found(error: BaseException) -> bool:
    """Return whether the server answered 404, as opposed to not answering."""
    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    return any(response is not None and response.status_code == 404 for response in responses)


class SentencePipeline(nn.Module):
    """A model with its own maximum length, default prompt, pooling and normalisation.

    Args:
        name: The model's name on the Hub, or its directory.
        modules_file: Its modules.json.
        pooling: ``auto`` for the model's own pooling, or a key of `POOLING_MODES`.
    """

    def __init__(self, name: str, modules_file: Path, pooling: str) -> None:
        super().__init__()
        self.model = _load_model(name)
        for entry, module in zip(json.loads(modules_file.read_bytes()), self.model, strict=True):
            if hasattr(module, "auto_model"):
                _validate_transformer(name, entry["path"], module.auto_model)
        if pooling != "auto":
            _replace_pooling(name, self.model, pooling)
        self.prompt = self.model.prompts.get(self.model.default_prompt_name)

    def serialize_settings(self) -> str:
        """Return all that determines an embedding besides the weights, for the cache key."""
        model, transformer = self.model, self.model.transformers_model
        settings = [
            importlib.metadata.version("sentence-transformers"),
            [model.max_seq_length, model.truncate_dim, self.prompt],
            [(type(module).__name__, module.get_config_dict()) for module in model],
            None if transformer is None else transformer.config.to_json_string(),
            serialize_tokenizer(model.tokenizer),
        ]
        return json.dumps(settings, default=str)

    def tokenize_lines(self, lines: list[str]) -> dict[str, Any]:
        """Return the batch that `forward` takes."""
        return dict(self.model.preprocess(lines, prompt=self.prompt))

    def forward(self, features: dict[str, Any]) -> Tensor:
        return self.model(dict(features))["sentence_embedding"][:, : self.model.truncate_dim]


def _load_model(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    def load_pipeline(local_files_only: bool) -> Any:
        model = SentenceTransformer(
            name,
            device="cpu",
            trust_remote_code=False,
            local_files_only=local_files_only,
            model_kwargs={"dtype": torch.float32},
        )
        if model.transformers_model is not None:
            validate_tokenizer(model.tokenizer)
        return model

    # TypeError: the weights are cached, but not the configuration of the pooling module.
    with suppress(OSError, ValueError, TypeError):
        return load_pipeline(local_files_only=True)
    return load_pipeline(local_files_only=False)


def _validate_transformer(name: str, subdirectory: str, transformer: Any) -> None:
    """Reject randomly initialised weights. Only a second load gives access to their names."""
    _, loading_info = load_or_download(
        type(transformer).from_pretrained,
        name,
        subfolder=subdirectory,
        config=transformer.config,
        output_loading_info=True,
    )
    validate_loaded_weights(name, transformer, loading_info["missing_keys"])


def _replace_pooling(name: str, model: Any, pooling: str) -> None:
    from sentence_transformers.sentence_transformer.modules import Pooling

    indices = [index for index, module in enumerate(model) if isinstance(module, Pooling)]
    if not indices:
        raise InputError(f"{name} has no pooling module to replace. Set encoder.pooling=auto.")
    for index in indices:
        config = model[index].get_config_dict() | {"pooling_mode": POOLING_MODES[pooling]}
        model[index] = Pooling(**config)
