import pytest

from everseg_training.cascades import arbiter_of, cascade_of, member_of


@pytest.fixture(scope="package")
def serve(engine):
    def serve(*files, on=engine):
        members = [member_of(data, number, engine) for number, data in enumerate(files, 1)]
        return cascade_of(members, on, arbiter_of(members, engine))

    return serve
