import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_model.py"


@pytest.mark.slow
def test_the_model_keeps_the_contract_and_learns_real_digits(data):
    manifests = [data / "fsdd" / name for name in ("train.jsonl", "test.jsonl")]
    output = subprocess.check_output(
        [sys.executable, EXAMPLE, *manifests, "--steps=200"], text=True
    )
    assert output.startswith("The model keeps the contract.")
    assert float(re.search(r"Test accuracy: ([\d.]+)%", output)[1]) > 85
