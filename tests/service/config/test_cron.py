from datetime import datetime, time
from zoneinfo import ZoneInfo

import pytest

from dejascan.service.config.cron import next_time, within_hours
from dejascan.service.schedule import Cron


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 2 * * 0", [3, 10]),
        ("0 2 * * 7", [3, 10]),
        ("0 2 * * 0-0", [3, 10]),
        ("0 2 * * 1-5", [4, 5]),
        ("0 2 * * SAT-SUN", [3, 9]),
        ("0 2 5 * 0", [3, 5]),
    ],
)
def test_cron_counts_weekdays_from_sunday(cron, days):
    moment = datetime(2027, 1, 2, 12).astimezone()  # a Saturday
    for day in days:
        moment = next_time(cron, moment.replace(hour=12))
        assert (moment.day, moment.hour) == (day, 2)


def test_hours_may_span_midnight():
    assert [within_hours("20:00-6:00", time(h)) for h in (19, 20, 3, 6)] == [
        False,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(("cron", "runs"), [("30 2 * * *", 3), ("30 * * * *", 72)])
@pytest.mark.parametrize("start", [(3, 27), (10, 30)])
def test_a_nightly_job_runs_once_when_clocks_change(cron, runs, start):
    zone = ZoneInfo("Europe/Berlin")
    trigger, first = Cron(cron), datetime(2027, *start, 0, 10, tzinfo=zone)
    times = [trigger.get_next_fire_time(None, first)]
    while times[-1].timestamp() < first.timestamp() + 72 * 3600 and len(times) < 99:
        times.append(trigger.get_next_fire_time(times[-1], times[-1]))
    assert len(times) - 1 == runs


@pytest.mark.parametrize("cron", ["", "0 2 * *", "0 0 2 * * *", "0 25 * * *", "nightly"])
def test_what_is_not_cron_is_refused(cron):
    with pytest.raises(ValueError, match="is not cron syntax"):
        next_time(cron, datetime(2027, 1, 1))
