"""Honest timing, and the autotuner."""
