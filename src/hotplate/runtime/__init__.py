"""Runs executables: the C core and its typed face."""

from hotplate.runtime.device import Array, Device, default_devices
from hotplate.runtime.errors import RuntimeFailure
from hotplate.runtime.loading import Loaded, execute, load

__all__ = ["Array", "Device", "Loaded", "RuntimeFailure", "default_devices", "execute", "load"]
