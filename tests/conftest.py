import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of real public data, which is no part of the repository."""
    if not DATA.is_dir():
        pytest.skip("the real data in ../shared/data is absent")
    return DATA


@pytest.fixture(scope="session", autouse=True)
def _scratch_feature_cache(tmp_path_factory):
    os.environ["FEDLUNG_CACHE"] = str(tmp_path_factory.mktemp("cache"))
