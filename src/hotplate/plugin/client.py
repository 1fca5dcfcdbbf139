"""The Python half of the PJRT client: it opens the devices, and compiles. csrc/pjrt/ calls it."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any

import jax

from hotplate import compiler, settings
from hotplate.ir.errors import UnsupportedError
from hotplate.plan.executable import Executable, Program
from hotplate.plugin.compile_options import read_compile_options
from hotplate.plugin.programs import LoadedProgram, split_saved
from hotplate.runtime.device import Device, RemoteDevice
from hotplate.runtime.errors import RuntimeFailure, Status
from hotplate.runtime.options import ClientOptions, read_options
from hotplate.settings import SettingsError

if TYPE_CHECKING:
    from hotplate.runtime._core import DeviceHandle

    DeviceRecord = tuple[int, int, str, DeviceHandle | None]

MAX_HOST_DEVICES = 4096


class Client:
    def __init__(self, given: list[tuple[str, Any]]) -> None:
        options = read_options(given, os.environ)
        driver = settings.current().target
        count = _device_count(driver)
        ordinals = options.visible_devices or range(count)
        if max(ordinals) >= count:
            raise SettingsError(
                f"visible_devices cannot name {max(ordinals)}: use 0 to {count - 1}."
            )
        job = dict(given)
        self.process: int = job.get("node_id", 0)
        processes: int = job.get("num_nodes", 1)
        devices: list[Device | RemoteDevice]
        if processes > 1:
            devices = _devices_of_job(driver, sorted(ordinals), options, self.process, processes)
        else:
            devices = [Device(driver, ordinal, options) for ordinal in sorted(ordinals)]
        self.devices = {device.id: device for device in devices}
        self.target = next(each for each in devices if isinstance(each, Device)).target
        compiler.prepare(self.target)

    def describe(self) -> tuple[str, int, list[DeviceRecord]]:
        """The platform's version, this process, and each device's id, process, kind and handle."""
        kind = f"hotplate {self.target.name}"
        devices: list[DeviceRecord] = [
            (each.id, self.process, kind, each.handle)
            if isinstance(each, Device)
            else (each.id, each.process, kind, None)
            for each in self.devices.values()
        ]
        return compiler.platform_version(self.target), self.process, devices

    def compile(self, code: bytes, serialized_options: bytes) -> LoadedProgram:
        options = read_compile_options(serialized_options)
        if options.replicas > 1:
            raise UnsupportedError("programs with several replicas; JAX itself uses partitions")
        program = Program(
            code,
            partitions=options.partitions,
            options=options.overrides,
            shard_parameters=options.shard_parameters,
            shard_results=options.shard_results,
        )
        return self._load(compiler.compile_program(program, self.target), serialized_options)

    def deserialize(self, saved: bytes, overriding_options: bytes) -> LoadedProgram:
        options, executable = split_saved(saved)
        return self._load(
            compiler.deserialize(executable, self.target), overriding_options or options
        )

    def _load(self, executable: Executable, serialized_options: bytes) -> LoadedProgram:
        ids = read_compile_options(serialized_options).device_ids
        ids = ids or tuple(self.devices)[: executable.partitions]
        if missing := [id_ for id_ in ids if id_ not in self.devices]:
            raise RuntimeFailure(Status.INVALID_ARGUMENT, f"There is no device {missing[0]}.")
        devices = [self.devices[id_] for id_ in ids]
        return LoadedProgram(executable, devices, self.target, serialized_options)


def _devices_of_job(
    driver: str, ordinals: list[int], options: ClientOptions, process: int, processes: int
) -> list[Device | RemoteDevice]:
    """The devices of all processes, numbered in the order of the processes."""
    from hotplate.runtime.network import Network

    if driver != "host":
        raise UnsupportedError("GPUs in a job of several processes")
    network = Network(process, processes, len(ordinals))
    owners = [owner for owner, count in enumerate(network.device_counts) for _ in range(count)]
    own = iter(ordinals)
    return [
        Device(driver, next(own), options, id=id_)
        if owner == process
        else RemoteDevice(id_, owner, network)
        for id_, owner in enumerate(owners)
    ]


def _device_count(driver: str) -> int:
    if driver != "host":
        from hotplate.runtime.cards import NoGpuError, present_cards

        try:
            return len(present_cards(driver))
        except NoGpuError as error:
            raise RuntimeFailure(Status.FAILED_PRECONDITION, str(error)) from None
    count: int = jax.config.jax_num_cpu_devices  # type: ignore[attr-defined]
    if count < 0:
        flags = os.environ.get("XLA_FLAGS", "")
        forced = re.findall(r"--xla_force_host_platform_device_count=['\"]?(\d+)", flags)
        count = int(forced[-1]) if forced else 1
    if not 1 <= count <= MAX_HOST_DEVICES:
        raise SettingsError(f"There cannot be {count} devices: use 1 to {MAX_HOST_DEVICES}.")
    return count
