"""Multirun sweeps: job status, result loading, and summary tables."""
