"""What all stored formats share."""

from pydantic import ConfigDict

from commval.api.model import Model


class Stored(Model):
    """Every later release must still open it, so a field is only ever added, with a default."""

    model_config = ConfigDict(frozen=True)

    def model_post_init(self, _: object, /) -> None:
        # Nothing asks which fields were given, and that set is a third of a fleet's records.
        self.model_fields_set.clear()
