"""docs/limits.md: what lies within the limits is taken, and what lies past them is refused."""

import json
import math
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import pytest

from sonant.models import Wav2Vec2Config, build_network
from sonant.models.sizes import weight_shapes


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_past_each_limit_comes_an_error_in_little_memory_and_time(tmp_path):
    script = Path(__file__).with_name("past_the_limits.py")
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    for path in tmp_path.rglob("*.*"):  # They are sparse, which a copy of the folder may not be.
        path.unlink()
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    cases = [json.loads(line) for line in done.stdout.splitlines()]
    assert cases
    assert [case for case in cases if not re.search(case[1], case[0])] == []


def test_xls_r_2b_is_within_the_limits():
    config = Wav2Vec2Config(
        size=1_920, num_layers=48, num_heads=16, hidden_size=7_680,
        conv_bias=True, conv_norm="layer", pre_norm=True,
    )  # fmt: skip
    shapes = jax.tree.leaves(weight_shapes(partial(build_network, config, 32)))
    assert sum(math.prod(each.shape) for each in shapes) == pytest.approx(2.16e9, rel=0.01)
