"""The default statistic for a reference with systematic variations."""
