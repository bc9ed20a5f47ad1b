"""Readers of files and adapters of in-memory data."""
