"""The driver calls, against a mock libcuda with the signatures of cuda.h."""

import shutil
import subprocess

import pytest

from datagen.transport import devices
from datagen.transport.devices import CudaDevice, list_cuda_devices
from shadeforge_core.errors import DeviceUnavailableError

MOCK_DRIVER_SOURCE = """
#include <stdio.h>
int cuInit(unsigned flags) { return INIT_STATUS; }
int cuDeviceGetCount(int *count) { *count = 2; return COUNT_STATUS; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "GPU %d", device); return 0;
}
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 80ul << 30; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == 20 ? 3 * device : -1; return 0;
}
"""


@pytest.fixture
def install_driver(tmp_path, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("the mock driver needs a C compiler")

    def compile_driver(init_status=0, count_status=0):
        path = tmp_path / "libcuda.so.1"
        definitions = f"-DINIT_STATUS={init_status}", f"-DCOUNT_STATUS={count_status}"
        command = ["cc", "-shared", "-fPIC", *definitions, "-o", path, "-x", "c", "-"]
        subprocess.run(command, input=MOCK_DRIVER_SOURCE, text=True, check=True)
        monkeypatch.setattr(devices, "DRIVER_LIBRARY", str(path))

    return compile_driver


def test_devices_have_name_memory_and_compute_mode(install_driver):
    install_driver()
    expected = [CudaDevice("GPU 0", 80 << 30, False), CudaDevice("GPU 1", 80 << 30, True)]
    assert list_cuda_devices() == expected


def test_driver_without_device_lists_nothing(install_driver):
    install_driver(init_status=100)
    assert list_cuda_devices() == []


def test_driver_error_is_reported(install_driver):
    install_driver(count_status=999)
    with pytest.raises(DeviceUnavailableError, match="cuDeviceGetCount failed with CUDA error 999"):
        list_cuda_devices()
