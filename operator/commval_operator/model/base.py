"""What all stored formats share."""

from operator import not_

from pydantic import ConfigDict, Field

from commval.api.model import Model

IF_ANY = Field(exclude_if=not_)
"""Stores a field only if it is not empty or false."""


class Stored(Model):
    """Every later release must still open it, so a field is only ever added, with a default."""

    model_config = ConfigDict(frozen=True)

    def model_post_init(self, _: object, /) -> None:
        # Nothing asks which fields were given, and that set is a third of a fleet's records.
        self.model_fields_set.clear()
