"""The input of a monitor: its reference, its batches, and windows of recent batches."""
