"""Simulated GPUs, which run what Triton compiled behind stand-ins for the vendors' drivers."""
