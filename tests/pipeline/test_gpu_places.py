"""Asking NVIDIA's driver, on a stand-in that takes its arguments in the order of cuda.h."""

from types import SimpleNamespace

from gazeprep.pipeline.gpu_places import visible_gpus


def answer(pointer, value):
    pointer._obj.value = value
    return 0


def test_a_gpu_in_exclusive_mode_has_one_place_and_a_driver_that_is_too_old_shows_none(monkeypatch):
    driver = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDeviceGetCount=lambda count: answer(count, 2),
        cuDeviceGet=lambda handle, number: answer(handle, 7 + number),
        cuDeviceGetUuid_v2=lambda uuid, handle: setattr(uuid, "raw", bytes([handle.value]) * 16),
        cuDeviceTotalMem_v2=lambda memory, handle: answer(memory, 10 * 2**30),
        cuDeviceGetAttribute=lambda value, name, handle: answer(value, {(20, 7): 0, (20, 8): 3}[name, handle.value]),
    )
    monkeypatch.setattr("ctypes.CDLL", lambda name: driver)
    assert [(gpu.number, gpu.uuid, gpu.places) for gpu in visible_gpus()] == [(0, "07" * 16, 3), (1, "08" * 16, 1)]
    del driver.cuDeviceGetUuid_v2
    assert visible_gpus() == []
