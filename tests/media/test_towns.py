"""Names of places, against what an atlas says."""

import pytest

from capera_jax.media.towns import largest_towns, nearest_town, place_name
from capera_jax.media.tracks import Place


def test_a_place_is_named_by_its_distance_and_direction_from_a_town():
    assert place_name(Place(78.223, 15.647)).startswith("Longyearbyen, Svalbard")
    assert place_name(Place(78.313, 15.647)).startswith("10 km N of Longyearbyen")
    assert " km W of Longyearbyen" in place_name(Place(78.223, 15.4))


@pytest.mark.parametrize("east", [179.99, -179.99, 180.01])
def test_the_nearest_town_may_lie_across_180_degrees(east):
    town = nearest_town(Place(-16.8, east))
    assert town.country == "Fiji" and town.place.distance(Place(-16.8, east)) < 100_000


def test_a_view_gets_its_largest_towns_first():
    assert [town.name for town in largest_towns(51.6, 3, 53.5, 6, 2)] == ["Amsterdam", "Rotterdam"]
    countries = {town.country for town in largest_towns(-22, 176, -13, 189, 40)}
    assert {"Fiji", "Samoa"} <= countries
