import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def data():
    """The folder of real speech."""
    folder = Path(os.environ.get("SONANT_TEST_DATA", ROOT.parent / "shared" / "data")).resolve()
    if not folder.is_dir():
        reason = f"no real speech at {folder}: set SONANT_TEST_DATA"
        if os.environ.get("SONANT_REQUIRE_DATA"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder
