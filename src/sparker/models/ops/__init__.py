"""Numerical building blocks of the statistics."""
