"""Detects anomalies, and publishes them and denials to the SOC."""
