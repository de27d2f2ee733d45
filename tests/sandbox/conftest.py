import pytest

from tests.support.sandbox import create_external_directory


@pytest.fixture
def external_directory():
    """A directory that the agent may not write to, which contains the file `existing`."""
    with create_external_directory() as directory:
        (directory / "existing").write_text("mine")
        yield directory
