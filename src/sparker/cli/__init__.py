"""The Hydra application."""
