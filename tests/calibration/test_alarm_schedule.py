import pytest

from sparker.calibration.alarm_schedule import AlarmSchedule
from sparker.core.errors import InputError


@pytest.mark.parametrize("memory", [0, 2, 10, 64, 300])
@pytest.mark.parametrize("horizon", [1, 100])
def test_alarm_schedule_any_prefix_stays_within_its_budget(memory, horizon):
    schedule, total = AlarmSchedule(0.05, horizon, memory), 0.0
    for index in range(3000):
        total += schedule.compute_batch_threshold(index)
        total += sum(schedule.compute_window_thresholds(index).values())
        assert total <= 0.05 * (index + 1) / (horizon + index + 1) + 1e-15
    assert total == pytest.approx(0.05 * 3000 / (horizon + 3000), rel=1e-3)


@pytest.mark.parametrize(
    ("alarm", "memory", "message"),
    [(None, 8, "without alarm"), (0.05, 1, "0, or 2"), (0.05, -1, "memory=-1"), (1, 0, "alarm=1")],
)
def test_alarm_schedule_invalid_setting_raises(alarm, memory, message):
    with pytest.raises(InputError, match=message):
        AlarmSchedule(alarm, 100, memory)
