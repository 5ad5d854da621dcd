"""The forms of what the app's page asks for."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from capera_jax.catalogue.app.basemap import Bounds
from capera_jax.media.tracks import Place

MOST_HITS = 2000
Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-3600, le=3600)]  # A wide map shows the world several times.


class Search(BaseModel):
    """The fields of the page's address. `Catalogue.search` checks the conditions."""

    q: str = ""
    picture: str | None = None
    like: int | None = None
    top: int = Field(24, ge=1, le=MOST_HITS)
    after: str | None = None
    before: str | None = None
    near: str | None = None
    flight: str | None = None
    mark: str | None = None
    camera: str | None = None
    moving: bool | None = None
    height: str | None = None
    speed: str | None = None

    @property
    def has_query(self) -> bool:
        """Whether it looks for something, and does not only list."""
        return bool(self.q.strip() or self.picture) or self.like is not None

    @property
    def conditions(self) -> dict[str, Any]:
        """The fields that narrow a search."""
        return self.model_dump(exclude={"q", "picture", "like", "top"})


class View(BaseModel):
    """What a map shows."""

    south: Latitude
    west: Longitude
    north: Latitude
    east: Longitude

    @property
    def bounds(self) -> Bounds:
        """Its edges, from west to east."""
        return Bounds(self.south, self.west, self.north, max(self.east, self.west))

    @property
    def centre(self) -> Place:
        """The place in its middle."""
        return Place((self.south + self.north) / 2, (self.west + self.east) / 2)


class Correction(BaseModel):
    """The fields that a person has changed, in a moment of this flight."""

    model_config = ConfigDict(extra="forbid")

    flight: str
    caption: str | None = None
    note: str | None = None
    mark: str | None = None


class Selected(BaseModel):
    """A moment to export, with what its search said of it."""

    model_config = ConfigDict(allow_inf_nan=False)

    id: int
    flight: str
    time: float
    query: str = ""
    score: float | None = None
    confident: bool = True

    @property
    def as_found(self) -> dict[str, Any]:
        """The fields of a hit that the catalogue does not store."""
        return self.model_dump(exclude={"id", "flight"})


class Export(BaseModel):
    """The moments to export, and whether to say where they were filmed."""

    hits: list[Selected] = Field(max_length=MOST_HITS)
    places: bool = False


def explained(error: ValidationError) -> str:
    """Returns a sentence on the first field that is wrong."""
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'The request'}: {first['msg']}."
