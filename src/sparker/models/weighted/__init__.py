"""The default statistic for weighted rows."""
