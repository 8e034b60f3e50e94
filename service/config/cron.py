"""Cron expressions and daily time windows, in local time."""

import re
from datetime import time
from typing import Any

_DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def cron_trigger(expression: str) -> Any:
    """Makes an APScheduler trigger that reads the expression as cron does.

    APScheduler itself counts weekdays from Monday, and wants both the day of the month and the
    weekday to match, where cron wants either.
    """
    from apscheduler.triggers.combining import OrTrigger
    from apscheduler.triggers.cron import CronTrigger

    try:
        minute, hour, day, month, weekday = expression.lower().split()
        clock = {"minute": minute, "hour": hour, "month": month}
        weekdays = ",".join(sorted({d for part in weekday.split(",") for d in _weekdays(part)}))
        if day.startswith("*") or weekday.startswith("*"):
            return CronTrigger(day=day, day_of_week=weekdays, **clock)
        return OrTrigger(
            [CronTrigger(day=day, **clock), CronTrigger(day_of_week=weekdays, **clock)]
        )
    except ValueError as error:
        raise ValueError(f'"{expression}" is not cron syntax, such as "0 2 * * *"') from error


def _weekdays(part: str) -> list[str]:
    span, _, step = part.replace("*", "0-6").partition("/")
    ends = [int(end) if end.isdigit() else _DAYS.index(end) for end in span.split("-")]
    first, last = ends[0], 7 if ends[-1] == 0 < ends[0] else ends[-1]
    if not first <= last <= 7:
        raise ValueError(part)
    return _DAYS[first : last + 1 : int(step or 1)]


def parse_hours(hours: str) -> tuple[time, time]:
    found = re.fullmatch(r"\s*(\d\d?)[:.](\d\d)\s*[-–]\s*(\d\d?)[:.](\d\d)\s*", hours)
    if not found:
        raise ValueError(f'"{hours}" is not a time window, such as "20:00-06:00"')
    start_hour, start_minute, end_hour, end_minute = map(int, found.groups())
    return time(start_hour, start_minute), time(0 if end_hour == 24 else end_hour, end_minute)


def within_hours(hours: str | None, moment: time) -> bool:
    if hours is None:
        return True
    start, end = parse_hours(hours)
    return start <= moment < end if start < end else not end <= moment < start
