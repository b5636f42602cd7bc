"""Cycles' device list."""


def test_list_gpus_omits_devices_with_unsupported_drivers(blender_worker):
    driver_support = {"supported": True, "outdated": False}
    gpus = blender_worker.call("tests.support.blender_probes:list_mock_cuda_gpus", driver_support)
    assert [gpu.name for gpu in gpus] == ["supported"]
