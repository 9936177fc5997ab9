import pytest

from tests.production.stack import Stack


@pytest.fixture(scope="package")
def running_stack():
    with Stack() as running:
        yield running


@pytest.fixture
def stack(running_stack):
    """The compose topology, with every service up and only the starter classes live."""
    running_stack.revive()
    running_stack.registry().rollback(1)
    return running_stack
