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
        assert telemetry.latest() == telemetry.read() == TelemetrySample(103.0, 40.0, ["sw_power_cap"], False)
        assert (telemetry.driver_version, telemetry.power_limit_w) == ("580.1", 700)


def test_a_second_process_on_the_card_is_noticed():
    with fake_nvml(processes=2):
        assert read("GPU-x-0").latest().other_processes is True


def test_without_nvml_everything_is_null():
    with mock.patch.object(pynvml, "nvmlInit", refusing(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)):
        telemetry = read("GPU-x-0")
        assert telemetry.latest() == telemetry.read() == TelemetrySample(None, None, None, None)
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
