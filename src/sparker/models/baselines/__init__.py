"""The baseline two-sample tests and outlier detectors. They share the calibration."""
