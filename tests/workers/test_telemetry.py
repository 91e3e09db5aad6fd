from unittest import mock

import pynvml
from stand_in import fake_nvml
from tcsweep.workers.cuda.nvml import Telemetry, TelemetrySample


def refusing(code):
    return mock.Mock(side_effect=pynvml.NVMLError(code))


def read(uuid):
    telemetry = Telemetry(uuid)
    telemetry.close()
    return telemetry


def test_readings_come_from_the_card_with_that_uuid():
    with fake_nvml():
        telemetry = read("GPU-x-3")
        assert telemetry.latest() == TelemetrySample(103.0, 40.0, ["sw_power_cap"], False)
        assert (telemetry.driver_version, telemetry.power_limit_w) == ("580.1", 700)


def test_a_second_process_on_the_card_is_noticed():
    with fake_nvml(processes=2):
        assert read("GPU-x-0").latest().other_processes is True


def test_without_nvml_everything_is_null():
    with mock.patch.object(pynvml, "nvmlInit", refusing(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)):
        telemetry = read("GPU-x-0")
        assert telemetry.latest() == TelemetrySample(None, None, None, None)
        assert (telemetry.driver_version, telemetry.power_limit_w) == (None, None)


def test_an_unsupported_query_nulls_only_its_own_field():
    unsupported = refusing(pynvml.NVML_ERROR_NOT_SUPPORTED)
    with fake_nvml(), mock.patch.object(pynvml, "nvmlDeviceGetPowerUsage", unsupported):
        assert read("GPU-x-0").latest() == TelemetrySample(None, 40.0, ["sw_power_cap"], False)


def test_an_old_driver_is_asked_by_the_old_names():
    missing = refusing(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    old_driver = {
        "nvmlDeviceGetTemperatureV": missing,
        "nvmlDeviceGetCurrentClocksEventReasons": missing,
        "nvmlDeviceGetTemperature": lambda *_: 50,
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: 0x8,
    }
    with fake_nvml(), mock.patch.multiple(pynvml, create=True, **old_driver):
        assert read("GPU-x-0").latest() == TelemetrySample(100.0, 50.0, ["hw_slowdown"], False)


def test_health_goes_through_the_real_bindings_and_says_what_is_denied():
    xids = [79, 48]

    def next_event(_, data, timeout_ms):
        data._obj.eventData = xids.pop() if xids else 0
        return 0 if data._obj.eventData else pynvml.NVML_ERROR_TIMEOUT

    def answer(*values):
        def call(*arguments):
            for place, value in zip(arguments[-len(values) :], values, strict=True):
                place._obj.value = value
            return 0

        return call

    library = {
        "nvmlDeviceGetIndex": answer(3),
        "nvmlDeviceGetPciInfo_v3": lambda _, info: setattr(info._obj, "busId", "00000000:18:00.0") or 0,
        "nvmlDeviceGetTotalEccErrors": lambda _, kind, since, to: answer(7 - kind.value + since.value)(to),
        "nvmlDeviceGetRemappedRows": answer(1, 2, 1, 0),
        "nvmlDeviceGetCurrPcieLinkWidth": answer(16),
        "nvmlEventSetCreate": lambda _: 0,
        "nvmlDeviceRegisterEvents": lambda *_: 0,
        "nvmlEventSetWait_v2": next_event,
    }

    def function(name):
        return library.get(name, lambda *_: pynvml.NVML_ERROR_NO_PERMISSION)

    with fake_nvml(), mock.patch.object(pynvml, "_nvmlGetFunctionPointer", function):
        telemetry = read("GPU-x-0")
        first, second = telemetry.health(), telemetry.health()
    assert second == first | {"xids": []}
    assert first == {
        **{"gpu_index": 3, "pci_address": "00000000:18:00.0", "ecc_corrected": 7, "ecc_uncorrected": 6},
        **{
            "remapped_corrected": 1,
            "remapped_uncorrected": 2,
            "remap_pending": 1,
            "remap_failed": 0,
            "pcie_width": 16,
            "xids": [48, 79],
        },
        "denied": [
            f"{one}: Insufficient Permissions" for one in ("serial", "pcie_generation", "pcie_replays")
        ],
    }
