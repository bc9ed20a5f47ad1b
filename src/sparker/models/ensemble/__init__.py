"""Kernel ensembles, their LightningModules, and the annealed statistic of the paper."""
