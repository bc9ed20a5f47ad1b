"""`task=pretrain`: train an encoder and save its weights."""

import io

import numpy as np
import torch

from sparker.cli.tasks.context import JobContext
from sparker.core.atomic_io import validate_output_paths, write_files_atomically
from sparker.core.config.tasks import PretrainTask
from sparker.core.errors import InputError
from sparker.encoders.embedded import EmbeddedItems
from sparker.encoders.networks import Trainable

WEIGHTS_FILE = "encoder.pt"
AVERAGED_STEP_COUNT = 20
"""The reported loss is the mean over this many final steps."""


def run_task(job: JobContext, task: PretrainTask) -> list[str]:
    """Train the encoder, or load identical weights from the cache, and write `WEIGHTS_FILE`."""
    data = job.data
    validate_output_paths(job.output_directory, [WEIGHTS_FILE], job.overwrite)
    if not isinstance(data, EmbeddedItems) or not isinstance(data.encoder, Trainable):
        raise InputError(
            "task=pretrain needs a trainable encoder, and the selected encoder is not one to "
            "train. Use experiment=jets or gravitational_waves."
        )
    data.setup("fit")
    buffer = io.BytesIO()  # torch.save to a path does not raise OSError on a full disk
    torch.save(data.encoder.cpu().state_dict(), buffer)
    writers = {WEIGHTS_FILE: lambda path: path.write_bytes(buffer.getvalue())}
    write_files_atomically(job.output_directory, writers, job.overwrite)
    loss = float(np.mean(data.curves["pretrain/loss"][-AVERAGED_STEP_COUNT:]))
    lines = [
        f"Trained on {', '.join(data.data.get_training_classes())}, to a loss of {loss:.3f}.",
        f"Use it with encoder.checkpoint={job.output_directory / WEIGHTS_FILE}",
    ]
    job.log_curves()
    job.tracker.log_metrics({"loss": loss})
    return lines
