"""What all stored formats share."""

from operator import not_

from pydantic import ConfigDict, Field

from commval.api.model import Model

IF_ANY = Field(exclude_if=not_)
"""Stores a field only if it is not empty or false."""
_NO_FIELDS: set[str] = set()


class Stored(Model):
    """Every later release must still open it, so a field is only ever added, with a default."""

    model_config = ConfigDict(frozen=True)

    def model_post_init(self, _: object, /) -> None:
        # Nothing asks which fields were given, so one empty set serves a whole fleet's records.
        object.__setattr__(self, "__pydantic_fields_set__", _NO_FIELDS)
