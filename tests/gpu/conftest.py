import pytest
from simulators import machine


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    """The folder of the stand-in drivers."""
    folder = tmp_path_factory.mktemp("drivers")
    machine.build(folder)
    return folder
