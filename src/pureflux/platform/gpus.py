"""The GPUs that this process may use, and the names that select them."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple

_NVIDIA_DRIVER_SIGNS: Final = ("dev/nvidiactl", "proc/driver/nvidia", "usr/lib/wsl/lib/libnvidia-ml.so.1")
_PCI_DEVICE: Final = "sys/bus/pci/devices/{:04x}:{:02x}:{:02x}.0"
_KFD_NODES: Final = "sys/class/kfd/kfd/topology/nodes"


class _Device(NamedTuple):
    #: Its place in the vendor's enumeration. MIG devices have their GPU's.
    number: int
    uuid: str = ""
    #: For a MIG device: its GPU's UUID, and the older name MIG-GPU-UUID/GI/CI.
    parent: str = ""
    path: str = ""
    #: The folder of its PCI device.
    sysfs: str = ""


def find_gpus(environment: Mapping[str, str], root: Path, warnings: list[str]) -> dict[tuple[str, str], Path]:
    """The vendor and name of each GPU, in the order of the visible-device variables, and its folder."""
    has_nvidia = any(os.path.exists(root / sign) for sign in _NVIDIA_DRIVER_SIGNS)
    nvidia = _nvidia_names(environment, warnings) if has_nvidia else []
    amd = _amd_names(environment, root, warnings, obey_cuda=not has_nvidia)
    found = (("nvidia", nvidia), ("amd", amd))
    return {(vendor, name): root / sysfs for vendor, named in found for name, sysfs in named}


def _visible(
    devices: Sequence[_Device], environment: Mapping[str, str], variable: str, warnings: list[str]
) -> list[_Device]:
    """Select as the vendors' runtimes do: an entry that names no device, or one again, ends the list."""
    if variable not in environment or not devices:
        return list(devices)
    chosen: list[_Device] = []
    for entry in map(str.strip, environment[variable].split(",")):
        named = _named(devices, entry.lower())
        if not named or any(device in chosen for device in named):
            if entry not in ("", "-1", "NoDevFiles"):  # the last is Slurm's word for none
                warnings.append(f"{variable} is read only up to {entry!r}, which names no further GPU")
            break
        chosen += named
    return chosen


def _named(devices: Sequence[_Device], entry: str) -> list[_Device]:
    """The device that an index or the start of a UUID names. A GPU in MIG mode stands for its parts."""
    if entry.isascii() and entry.isdecimal():
        return [device for device in devices if str(device.number) == (entry.lstrip("0") or "0")]
    if entry.startswith("gpu-"):
        found = [device for device in devices if (device.parent or device.uuid).lower().startswith(entry)]
        return found if len({device.number for device in found}) == 1 else []
    if entry.startswith("mig-"):
        found = [d for d in devices if d.uuid.lower().startswith(entry) or d.path.lower() == entry]
        return found if len(found) == 1 else []
    return []


def _nvidia_names(environment: Mapping[str, str], warnings: list[str]) -> list[tuple[str, str]]:
    if environment.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []  # without waking the driver, which can take seconds
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            devices, plain = _nvidia_devices(pynvml, warnings)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        warnings.append(f"NVIDIA GPUs are left out, because the driver's library failed: {error}")
        return []
    visible = _visible(devices, environment, "CUDA_VISIBLE_DEVICES", warnings)
    return [(str(device.number) if plain else device.uuid, device.sysfs) for device in visible]


def _nvidia_devices(nvml: Any, warnings: list[str]) -> tuple[list[_Device], bool]:
    """The usable devices in PCI order, and whether CUDA is sure to number them as we do."""
    found: list[tuple[tuple[int, int, int], list[_Device]]] = []
    count = nvml.nvmlDeviceGetCount()
    for index in range(count):
        try:
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            pci = nvml.nvmlDeviceGetPciInfo(handle)
            found.append(((pci.domain, pci.bus, pci.device), list(_nvidia_parts(nvml, handle))))
        except nvml.NVMLError_NoPermission:
            continue  # a cgroup keeps it for another job
        except nvml.NVMLError as error:
            warnings.append(f"NVIDIA GPU {index} is left out: {error}")
    found.sort()
    devices = [
        part._replace(number=number, sysfs=_PCI_DEVICE.format(*address))
        for number, (address, parts) in enumerate(found)
        for part in parts
    ]
    return devices, len(devices) == count and not any(device.parent for device in devices)


def _nvidia_parts(nvml: Any, handle: object) -> Iterator[_Device]:
    """The GPU itself or, in MIG mode, its MIG devices."""
    uuid = nvml.nvmlDeviceGetUUID(handle)
    try:
        partitioned = nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE
    except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
        partitioned = False
    if not partitioned:
        yield _Device(0, uuid)
        return
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with contextlib.suppress(nvml.NVMLError_NotFound, nvml.NVMLError_NoPermission):
            part = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)
            ids = f"{nvml.nvmlDeviceGetGpuInstanceId(part)}/{nvml.nvmlDeviceGetComputeInstanceId(part)}"
            path = f"MIG-{uuid}/{ids}"
            own = nvml.nvmlDeviceGetUUID(part)
            yield _Device(0, own if own.startswith("MIG-") else path, uuid, path)


def _amd_names(
    environment: Mapping[str, str], root: Path, warnings: list[str], *, obey_cuda: bool
) -> list[tuple[str, str]]:
    try:
        devices = [device._replace(number=number) for number, device in enumerate(_amd_devices(root))]
    except (OSError, ValueError) as error:
        warnings.append(f"AMD GPUs are left out: {error}")
        return []
    devices = _visible(devices, environment, "ROCR_VISIBLE_DEVICES", warnings)
    # HIP selects among what ROCr shows, and reads CUDA's variable in the absence of its own.
    variable = "HIP_VISIBLE_DEVICES"
    if obey_cuda and not environment.get(variable):
        variable = "CUDA_VISIBLE_DEVICES"
    # Launchers that set all of these alike mean one list.
    if environment.get(variable) not in (None, "", environment.get("ROCR_VISIBLE_DEVICES")):
        shown = [device._replace(number=number) for number, device in enumerate(devices)]
        devices = [devices[device.number] for device in _visible(shown, environment, variable, warnings)]
    return [(str(device.number), device.sysfs) for device in devices]


def _amd_devices(root: Path) -> Iterator[_Device]:
    """The GPUs that ROCr would enumerate, which are those whose render device we may open."""
    if not (root / "dev/kfd").exists():
        return
    os.close(os.open(root / "dev/kfd", os.O_RDWR))
    for node in sorted(os.listdir(root / _KFD_NODES), key=int):
        try:
            lines = (root / _KFD_NODES / node / "properties").read_text().splitlines()
            properties = {name: int(value) for name, value in map(str.split, lines)}
            if not properties.get("simd_count"):
                continue
            render = f"renderD{properties.get('drm_render_minor')}"
            os.close(os.open(root / "dev/dri" / render, os.O_RDWR))
        except (PermissionError, FileNotFoundError):
            continue
        uuid = f"GPU-{properties['unique_id']:016x}" if properties.get("unique_id") else ""
        yield _Device(0, uuid, sysfs=f"sys/class/drm/{render}/device")
