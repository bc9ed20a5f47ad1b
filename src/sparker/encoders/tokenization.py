"""Validation and serialisation of Hugging Face tokenizers."""

import json
from typing import Any


def validate_tokenizer(tokenizer: Any) -> None:
    """Reject the empty tokenizer that transformers constructs when its files are missing."""
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise FileNotFoundError("its tokenizer has no vocabulary")


def serialize_tokenizer(tokenizer: Any) -> str:
    """Return the tokenizer's definition, for the cache key."""
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    return backend.to_str() if hasattr(backend, "to_str") else json.dumps(tokenizer.get_vocab())
