import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_each_device_computes_its_own_rows(backend):
    script = Path(__file__).with_name("ctc_on_a_mesh.py")
    done = subprocess.run([sys.executable, script, backend], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    layouts = json.loads(done.stdout)

    for name, seen in layouts.items():
        assert seen["error"] < 1e-4, name
        on_half_the_mesh = name in ("partial_shard_map", "split_classes")
        assert seen["rows_per_device"] == (4 if on_half_the_mesh else 2), name
        assert name == "split_classes" or seen["collectives"] == [], name
