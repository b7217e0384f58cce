"""The pipeline file's schedules, as Prefect's."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING
from zoneinfo import available_timezones

from nncore.errors import UserError, nearest
from nncore.spec import Pipeline, Schedule

if TYPE_CHECKING:
    import prefect.schedules

FLOWS = ("train", "evaluate", "score", "pipeline")

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def timetable(schedule: Schedule, flow: str) -> list[prefect.schedules.Schedule]:
    """The schedule of one flow, if it has one."""
    if not (when := getattr(schedule, flow)):
        return []
    from prefect.schedules import Cron, Interval

    if interval := re.fullmatch(r"([1-9][0-9]{0,4}) ?([smhd])", when):
        every = timedelta(**{_UNITS[interval[2]]: int(interval[1])})
        # A fixed anchor: restarting `serve` must not push the next run back.
        return [Interval(every, anchor_date=datetime(2024, 1, 1, tzinfo=UTC), timezone=schedule.timezone)]
    return [Cron(when, timezone=schedule.timezone)]


def check_schedule(job: Pipeline, place: Callable[[str], str]) -> None:
    """Refuse what Prefect would refuse later, while the line is still known."""
    schedule = job.schedule
    if (zone := schedule.timezone) != "UTC" and zone not in (zones := sorted(available_timezones())):
        raise UserError(f"{place('timezone')}: {zone!r} is not a time zone. {nearest(zone, zones)}")
    for flow in FLOWS:
        if flow != "pipeline" and getattr(schedule, flow) and not getattr(job, flow).data:
            raise UserError(f"{place(flow)}: there is nothing to {flow}. Add `data` under `{flow}:`.")
        try:
            timetable(schedule, flow)
        except ValueError:
            raise UserError(
                f"{place(flow)}: {getattr(schedule, flow)!r} is not a schedule. "
                'Give a cron expression such as "0 2 * * *", or an interval such as 15m, 6h or 1d.'
            ) from None
