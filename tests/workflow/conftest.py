import pytest

from tests.workflow.tiny import quick, write_squares

__all__ = ["quick"]


@pytest.fixture
def squares(tmp_path):
    return write_squares(tmp_path / "squares")
