"""The default statistic: a mixture of sub-statistics, one for each class of alternatives.

Array shapes in names: N rows, D columns, T toys, C cells, P candidate centres, W widths,
F kernels, M selected kernels, B bins, K neighbours. π is the probability that a pooled row is
inspected, and a residual is Σ k · (label - π) over the rows, for a feature k.
"""
