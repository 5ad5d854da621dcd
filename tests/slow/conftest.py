"""The browser that the tests of pages share."""

import pytest

from tests.support.chromium import launched


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser
