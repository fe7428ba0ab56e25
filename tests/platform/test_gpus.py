"""Discovery of GPUs, on a made-up KFD topology and a fake NVML."""

from types import SimpleNamespace

import pynvml
import pytest

from pureflux.graph.cluster import inventory
from pureflux.platform.discovery import discover
from pureflux.platform.gpus import find_gpus

A, B, C = "GPU-8932f937-d72c", "GPU-89aa0000-1111", "GPU-0c0c0c0c-2222"


def gpu(uuid, bus, *, migs=None, error=None):
    return SimpleNamespace(uuid=uuid, bus=bus, migs=migs, error=error)


def mig(uuid, instance):
    return SimpleNamespace(uuid=uuid, instance=instance)


def fail(code):
    raise pynvml.NVMLError(code)


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def nvidia(tmp_path, monkeypatch):
    """The list of NVML's devices, which is not in PCI order."""
    devices = [gpu(C, 0xC1), gpu(A, 0x07), gpu(B, 0x4E)]
    functions = {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "DeviceGetCount": lambda: len(devices),
        "DeviceGetHandleByIndex": lambda i: fail(devices[i].error) if devices[i].error else devices[i],
        "DeviceGetPciInfo": lambda device: SimpleNamespace(domain=0, bus=device.bus, device=0),
        "DeviceGetUUID": lambda device: device.uuid,
        "DeviceGetMigMode": lambda device: [1, 1] if device.migs else fail(pynvml.NVML_ERROR_NOT_SUPPORTED),
        "DeviceGetMaxMigDeviceCount": lambda device: len(device.migs),
        "DeviceGetMigDeviceHandleByIndex": lambda d, i: d.migs[i] or fail(pynvml.NVML_ERROR_NOT_FOUND),
        "DeviceGetGpuInstanceId": lambda device: device.instance,
        "DeviceGetComputeInstanceId": lambda device: 0,
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    write(tmp_path / "dev/nvidiactl")
    return devices


@pytest.fixture
def amd(tmp_path):
    """Nine CPU nodes, then four GPUs, of which the last has no unique ID."""
    write(tmp_path / "dev/kfd")
    nodes = tmp_path / "sys/class/kfd/kfd/topology/nodes"
    for node in range(9):
        write(nodes / f"{node}/properties", "cpu_cores_count 16\nsimd_count 0\ndrm_render_minor 0\n")
    for index, unique in enumerate((0xAB00, 0xBABA << 48, 0xBABB << 48, 0)):
        text = f"cpu_cores_count 0\nsimd_count 440\ndrm_render_minor {128 + index}\nunique_id {unique}\n"
        write(nodes / f"{9 + index}/properties", text)
        write(tmp_path / f"dev/dri/renderD{128 + index}")


@pytest.fixture
def find(tmp_path):
    def names_and_warnings(**variables):
        warnings = []
        environment = {f"{name}_VISIBLE_DEVICES": value for name, value in variables.items()}
        return ",".join(name for _, name in find_gpus(environment, tmp_path, warnings)), warnings

    return names_and_warnings


@pytest.mark.parametrize(
    ("visible", "names", "warned"),
    [
        ("2,1", "2,1", False),
        (" 2, 0,", "2,0", False),
        ("", "", False),
        ("-1", "", False),
        ("NoDevFiles", "", False),
        ("0,2,-1,1", "0,2", False),
        ("1,3,0", "1", True),
        ("1,1,0", "1", True),
        ("0,all,1", "0", True),
        (f"{C},{A}", "2,0", False),
        ("GPU-89AA", "1", False),
        ("GPU-89,2", "", True),
    ],
)
def test_cuda_visible_devices(nvidia, find, visible, names, warned):
    found, warnings = find(CUDA=visible)
    assert (found, bool(warnings)) == (names, warned)


def test_nvml_is_left_alone_without_a_driver(nvidia, find, tmp_path):
    (tmp_path / "dev/nvidiactl").unlink()
    assert find(CUDA="0") == ("", [])


def test_a_broken_driver_is_a_warning(nvidia, find, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: fail(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH))
    names, (warning,) = find()
    assert names == ""
    assert "mismatch" in warning


def test_indexes_count_only_the_gpus_that_the_cgroup_allows(nvidia, find):
    nvidia[1].error = pynvml.NVML_ERROR_NO_PERMISSION
    assert find() == (f"{B},{C}", [])
    assert find(CUDA="1") == (C, [])


def test_a_lost_gpu_leaves_the_others_named_by_uuid(nvidia, find):
    nvidia[2].error = pynvml.NVML_ERROR_GPU_IS_LOST
    assert find() == (f"{A},{C}", ["NVIDIA GPU 2 is left out: GPU is lost"])


def test_a_gpu_in_mig_mode_offers_its_parts(nvidia, find):
    nvidia[1].migs = [mig("MIG-aaaa", 1), None, mig("MIG-bbbb", 5)]
    assert find() == (f"MIG-aaaa,MIG-bbbb,{B},{C}", [])
    assert find(CUDA="MIG-bbbb,1") == (f"MIG-bbbb,{B}", [])
    assert find(CUDA=f"MIG-{A}/5/0") == ("MIG-bbbb", [])
    assert find(CUDA="0") == find(CUDA=A) == ("MIG-aaaa,MIG-bbbb", [])


def test_old_drivers_name_mig_devices_by_their_instances(nvidia, find):
    nvidia[1].migs = [mig(A, 1), mig(A, 2)]
    assert find(CUDA="0") == (f"MIG-{A}/1/0,MIG-{A}/2/0", [])


@pytest.mark.parametrize(
    ("variables", "names"),
    [
        ({}, "0,1,2,3"),
        ({"ROCR": ""}, ""),
        ({"ROCR": "3,GPU-000000000000AB00,4,1"}, "3,0"),
        ({"ROCR": "GPU-babb,GPU-XX,0"}, "2"),
        ({"ROCR": "GPU-bab"}, ""),
        ({"HIP": "2"}, "2"),
        ({"HIP": "-1"}, ""),
        ({"ROCR": "3,1", "HIP": "1"}, "1"),
        ({"ROCR": "3,1", "HIP": "0", "CUDA": "1"}, "3"),
        ({"ROCR": "2,3", "CUDA": "2,3"}, "2,3"),
        ({"CUDA": "1,2", "HIP": ""}, "1,2"),
    ],
)
def test_amd_visible_devices(amd, find, variables, names):
    assert find(**variables)[0] == names


def test_amd_indexes_skip_a_gpu_with_no_render_device(amd, find, tmp_path):
    (tmp_path / "dev/dri/renderD128").unlink()
    assert find() == ("0,1,2", [])
    assert find(ROCR="GPU-baba") == ("0", [])


def test_kfd_without_its_topology_is_a_warning(find, tmp_path):
    write(tmp_path / "dev/kfd")
    names, (warning,) = find()
    assert names == ""
    assert "AMD" in warning


def test_both_vendors_reach_the_inventory(nvidia, amd, tmp_path):
    machine = discover({"CUDA_VISIBLE_DEVICES": "2", "ROCR_VISIBLE_DEVICES": "1,0"}, tmp_path)
    assert machine.gpus == (("nvidia", "2"), ("amd", "1"), ("amd", "0"))
    assert inventory(machine.shape(), ["here"]).ngpus == 3


def test_each_gpu_has_its_folder_in_sysfs(nvidia, amd, tmp_path):
    found = find_gpus({"CUDA_VISIBLE_DEVICES": "2", "ROCR_VISIBLE_DEVICES": "1"}, tmp_path, [])
    assert found == {
        ("nvidia", "2"): tmp_path / "sys/bus/pci/devices/0000:c1:00.0",
        ("amd", "1"): tmp_path / "sys/class/drm/renderD129/device",
    }
