"""Runs executables: the C core and its typed face."""
