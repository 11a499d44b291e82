import json
import os
from pathlib import Path

import numpy as np
import pytest

from sonant.losses import ctc_feasible, ctc_lattice

FOLDER = Path(os.environ.get("SONANT_GOLDEN") or Path(__file__).parents[1] / "golden")
CASES = json.loads((FOLDER / "ctc.json").read_text(encoding="utf-8"))["cases"]


@pytest.mark.golden
@pytest.mark.parametrize(
    "case",
    [CASES[0], *(pytest.param(case, marks=pytest.mark.slow) for case in CASES[1:])],
    ids=lambda case: case["name"],
)
def test_golden(case, ctc):
    inputs = dict(case["inputs"])
    logits = np.array(inputs.pop("logits"), np.float64).astype(np.float32)
    targets = [inputs.pop(name) for name in ("lengths", "labels", "label_lengths")]
    loss, gradient = ctc(logits, *targets, **inputs)
    found = {"loss": loss, "grad_logits": gradient, "feasible": ctc_feasible(*targets)}
    if not case["expected"].keys() <= found.keys():
        found |= ctc_lattice(logits, *targets, **inputs)._asdict()

    for name, values in case["expected"].items():
        actual, expected = np.asarray(found[name], np.float64), np.array(values, np.float64)
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, err_msg=name, strict=True)
