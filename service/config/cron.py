"""Cron expressions and daily time windows, in local time."""

import re
from datetime import datetime, time

from cronsim import CronSim, CronSimError


def next_time(expression: str, after: datetime) -> datetime | None:
    """When Debian's cron would next run it, which is once also on a night that clocks change."""
    try:
        *clock, weekdays = expression.split()
        if len(clock) != 4:
            raise ValueError
        weekdays = re.sub(r"(?i)(?<!sun)(?<!0)-(sun|0)\b", "-7", weekdays)  # as in SAT-SUN
        return next(CronSim(" ".join([*clock, weekdays]), after), None)
    except (CronSimError, ValueError) as error:
        raise ValueError(f'"{expression}" is not cron syntax, such as "0 2 * * *"') from error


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
