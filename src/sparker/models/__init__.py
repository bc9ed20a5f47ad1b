"""The test statistics.

Array shapes in names: N rows, D dimensions, C cells, P candidates, W widths, F kernels of the
scan, M kernels of an ensemble, T toys.
"""
