"""Metrics, calibration, out-of-distribution detection, active learning and audits."""
