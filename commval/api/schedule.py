"""A validation that repeats."""

from datetime import UTC, datetime
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator, model_validator

from commval import limits
from commval.api.kubernetes import LabelKey, LabelValue, cel
from commval.api.model import Model
from commval.api.spec import ValidationSpec
from commval.units import Duration

_CRON_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_READS_BUSY_NODES = "profile: passive takes no onlyIdle, as it reads busy nodes too"


class TemplateMetadata(Model):
    labels: dict[LabelKey, LabelValue] = Field(default={}, max_length=64)
    """Labels for each validation."""
    annotations: dict[LabelKey, str] = Field(default={}, max_length=64)
    """Annotations for each validation."""


class ValidationTemplate(Model):
    metadata: TemplateMetadata | None = None
    """Metadata for each validation."""
    spec: ValidationSpec = Field(default_factory=ValidationSpec)
    """The spec of each validation."""


class ScheduleSpec(Model):
    """Creates a CommValidation at set times. Runs never overlap."""

    model_config = cel(
        ("!self.onlyIdle || self.template.spec.profile != 'passive'", _READS_BUSY_NODES)
    )

    schedule: str = Field(max_length=128, pattern=r"^\s*(@[a-z]+|\S+(\s+\S+){4})\s*$")
    """Five cron fields, or a macro such as @daily."""
    time_zone: str = Field(default="UTC", max_length=64)
    """The IANA time zone of the schedule."""
    template: ValidationTemplate = Field(default_factory=ValidationTemplate)
    """The validation to create."""
    suspend: bool = False
    """Creates no more validations. A running one goes on."""
    starting_deadline: Duration | None = None
    """Skips a run that could not start within this time. If left out, the latest one is made up."""
    successful_history_limit: int = Field(default=3, ge=0, le=1000)
    """Passed validations to keep."""
    failed_history_limit: int = Field(default=3, ge=0, le=1000)
    """Failed and Inconclusive validations to keep, besides any that shows a standing failure. Of
    passive readings that show one, only the 10 newest are kept beyond this limit."""
    only_idle: bool = False
    """Tests each clique's idle nodes, stalest first, and never preempts."""
    min_nodes: int = Field(default=2, ge=1, le=limits.RANKS_PER_GROUP)
    """With onlyIdle, the fewest idle nodes that make a clique worth testing."""

    @field_validator("schedule")
    @classmethod
    def _is_cron(cls, schedule: str) -> str:
        try:
            next(CronSim(_CRON_MACROS.get(schedule.strip(), schedule), datetime.now(UTC)))
        except CronSimError as error:
            raise ValueError(f"{schedule!r} is not a cron schedule: {error}") from None
        except StopIteration:
            raise ValueError(f"{schedule!r} never comes due") from None
        return schedule

    @field_validator("time_zone")
    @classmethod
    def _is_known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is not an IANA time zone, such as Europe/Oslo") from None
        return name

    @model_validator(mode="after")
    def _passive_reads_busy_nodes(self) -> Self:
        if self.only_idle and self.template.spec.is_passive:
            raise ValueError(_READS_BUSY_NODES)
        return self

    @property
    def cron_expression(self) -> str:
        return _CRON_MACROS.get(self.schedule.strip(), self.schedule)
