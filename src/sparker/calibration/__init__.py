"""Null distributions, p-values and power, independent of the choice of statistic."""
