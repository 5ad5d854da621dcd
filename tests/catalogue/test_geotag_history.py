"""Places that a catalogue stored outlast a change of its events."""

from capera_jax.catalogue import geotag_history
from capera_jax.catalogue.records import Geotags
from capera_jax.media.geotags import FileGeotags
from capera_jax.media.tracks import Fix, Place, fix_of_span


def test_a_place_that_has_no_timed_track_goes_to_the_new_moment_that_holds_it():
    stored = Geotags("", [Fix(12, Place(52, 4))], [Place(52, 4)], version=1)
    fixes = geotag_history.updated(
        stored, FileGeotags(), [(0, 8), (8, 24)], log_changed=False
    ).fixes
    assert fix_of_span(fixes, 0, 8) is None and fix_of_span(fixes, 8, 24).place == (52, 4)
