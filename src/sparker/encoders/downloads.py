"""Downloads of pretrained models from the Hugging Face Hub."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from sparker.core.errors import InputError, summarise_error

MAX_TIMEOUT_SECONDS = 86_400
"""Users of a proxy often set HF_HUB_ETAG_TIMEOUT to decades, which overflows the client's poll."""


@contextmanager
def convert_download_errors(model_name: str) -> Iterator[None]:
    """Convert any failure to load a pretrained model to InputError. There is no fallback."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The weights of {model_name} could not be loaded ({summarise_error(error)}). Check "
            "the name and your connection, delete a corrupt download, or give a local path."
        ) from None


def load_or_download(loader: Callable[..., Any], *arguments: str, **options: Any) -> Any:
    """Call `loader` with local files only, and again with the network if that fails.

    Without a connection, each request to the Hub waits for its timeout.
    """
    with suppress(OSError, ValueError):
        return loader(*arguments, local_files_only=True, **options)
    return loader(*arguments, **options)


def load_offline_first(loader: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Do as `load_or_download` does, for a loader that has no argument `local_files_only`."""

    def call_loader(local_files_only: bool = False) -> Any:
        with _use_offline_mode() if local_files_only else nullcontext():
            return loader(*arguments, **options)

    return load_or_download(call_loader)


@contextmanager
def _use_offline_mode() -> Iterator[None]:
    """Restrict the Hub's client to its cache. A miss is not logged, as a download follows."""
    from huggingface_hub import constants

    was_offline, disabled_level = constants.HF_HUB_OFFLINE, logging.root.manager.disable
    constants.HF_HUB_OFFLINE = True
    logging.disable(logging.ERROR)
    try:
        yield
    except RuntimeError as error:  # open_clip's report of a missing file
        raise OSError(error) from error
    finally:
        constants.HF_HUB_OFFLINE = was_offline
        logging.disable(disabled_level)
