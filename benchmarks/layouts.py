"""Trains for 6 steps on several layouts of devices, and compares the losses with one device's.

    python benchmarks/layouts.py [--init MODEL] [--pretrain]

Without --init it trains the default Conformer on `an4`, and with it fine-tunes on `french`. With
--pretrain it pretrains on those instead. Dropout and masks are on, as the recipes have them. The
exit status is 1 if a loss is off by over 1e-3.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import runs
from setting import DATA, describe_machine

STEPS, TOLERANCE = 6, 1e-3
# The options, and the number of devices.
LAYOUTS = {
    "1 device": (["--mesh=1,1,1"], 1),
    "Mesh 1,2,2": (["--mesh=1,2,2"], 4),
    "Mesh 2,2,2": (["--mesh=2,2,2"], 8),
    "Two processes": ([], None),
    "`--accumulate 3`": (["--accumulate=3"], 1),
    "`--pack`": (["--pack"], 1),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--init", metavar="MODEL")
    parser.add_argument("--pretrain", action="store_true")
    arguments = parser.parse_args()
    init, task = arguments.init, "pretrain" if arguments.pretrain else "train"
    corpus = DATA / ("french" if init else "an4") / "train.jsonl"
    common = [f"--steps={STEPS}", "--set=length.validations=1", "--set=data.valid_share=0"]
    common += [f"--init={init}"] if init else []
    print(
        describe_machine(), "\n\n| Layout | Losses | Largest relative difference |\n|---|---|---|"
    )
    reference, worst = None, 0.0
    for name, (options, devices) in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            if devices:
                runs.finish(
                    runs.start(corpus, scratch, *common, *options, devices=devices, task=task)
                )
            else:
                runs.finish(*runs.start_pair(corpus, scratch, *common, task=task))
            losses = np.array(runs.losses_of(Path(scratch)))
        reference = losses if reference is None else reference
        difference = abs(losses / reference - 1).max()
        worst = max(worst, difference)
        print(f"| {name} | {' '.join(f'{x:.4f}' for x in losses)} | {difference:.0e} |", flush=True)
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
