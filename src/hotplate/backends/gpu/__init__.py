"""Kernels as Triton source, compiled ahead of time for NVIDIA or AMD with no card present."""
