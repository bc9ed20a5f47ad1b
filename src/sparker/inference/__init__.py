"""From a pair of samples to a result record."""
