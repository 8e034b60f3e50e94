from datetime import datetime, time

import pytest

from dejascan.service.config.cron import cron_trigger, within_hours


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 2 * * 0", [3, 10]),
        ("0 2 * * 7", [3, 10]),
        ("0 2 * * 1-5", [4, 5]),
        ("0 2 * * SAT-SUN", [3, 9]),
        ("0 2 5 * 0", [3, 5]),
    ],
)
def test_cron_counts_weekdays_from_sunday(cron, days):
    moment = datetime(2027, 1, 2, 12).astimezone()  # a Saturday
    for day in days:
        moment = cron_trigger(cron).get_next_fire_time(None, moment.replace(hour=12))
        assert (moment.day, moment.hour) == (day, 2)


def test_hours_may_span_midnight():
    assert [within_hours("20:00-6:00", time(h)) for h in (19, 20, 3, 6)] == [
        False,
        True,
        True,
        False,
    ]
