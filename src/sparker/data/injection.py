"""The datamodule of the user's own samples and examples of a signal."""

from functools import cached_property

from sparker.core.errors import InputError
from sparker.data.module import Files, SamplesModule
from sparker.data.pseudo_samples import PseudoSamples
from sparker.data.sample_pair import SamplePair
from sparker.data.signal import (
    SignalMetadata,
    SignalSamples,
    admit_with_signal,
    attach_embedded_signal,
)


class SignalInjection(SamplesModule):
    """Provides the samples with their signal, and draws samples into which it is injected.

    Args:
        signal_data: The reference, with the examples of the signal as its inspected sample.
        background_data: The two samples of a test, or None if there is no inspected sample.
        expected: The expected size of the inspected sample, if it is known.
        metadata: The signal's weights, groups and variations.
    """

    def __init__(
        self,
        signal_data: SamplesModule,
        background_data: SamplesModule | None,
        expected: float | None,
        metadata: SignalMetadata | None = None,
    ) -> None:
        super().__init__()
        self.signal_data = signal_data
        self.background_data = background_data
        self.expected = expected
        self.metadata = metadata or SignalMetadata()

    def setup(self, stage: str) -> None:
        signal_data, background_data = self.signal_data, self.background_data
        if isinstance(signal_data, Files) and isinstance(background_data, Files | None):
            self._samples = self._read_tables(signal_data, background_data)
            return
        samples = None
        if background_data is not None:
            background_data.setup(stage)
            samples = background_data.samples(0)
        signal_data.setup(stage)
        self._samples = attach_embedded_signal(samples, signal_data.samples(0), self.metadata)

    def samples(self, seed: int) -> SignalSamples:
        return self._samples

    def get_signal_range(self) -> tuple[float, int]:
        return self._pseudo_samples.get_signal_range()

    def draw_with_signal(self, seed: int, signal_count: int) -> SamplePair:
        return self._pseudo_samples.draw_with_signal(seed, signal_count)

    @cached_property
    def _pseudo_samples(self) -> PseudoSamples:
        return PseudoSamples(self._samples, self.expected)

    def _read_tables(self, signal_files: Files, background_files: Files | None) -> SignalSamples:
        files = background_files or signal_files
        if files.reference is None:
            raise InputError("signal needs a reference. Add reference=FILE.")
        inspected = background_files and background_files.inspected
        signal = signal_files.inspected
        return admit_with_signal(
            files.reference, inspected, signal, files.columns, files.metadata, self.metadata
        )
