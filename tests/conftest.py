"""Every test is repeatable: seeded, on one thread, and with no memory of earlier runs."""

import pytest
import torch
from hypothesis import settings

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("repeatable")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seed():
    torch.default_generator.manual_seed(0)
