"""Errors of the operating system become messages that a user can act on."""

import errno

import pytest

from capera_jax.errors import InputError, translate_errors


@pytest.mark.parametrize(("winerror", "is_in_use"), [(5, True), (32, True), (None, False)])
def test_a_file_that_is_open_on_windows_is_said_to_be(winerror, is_in_use):
    error = PermissionError(errno.EACCES, "Access is denied", "captions.csv")
    error.winerror = winerror
    with pytest.raises(InputError, match=r"captions\.csv") as raised, translate_errors():
        raise error
    assert ("close it there" in str(raised.value)) == is_in_use


def test_another_missing_module_is_not_blamed_on_the_training_libraries():
    with pytest.raises(ModuleNotFoundError), translate_errors():
        raise ModuleNotFoundError(name="clustering")
