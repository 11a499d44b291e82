"""How streams and files take turns at one network."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sonant.recognition import scheduling
from sonant.recognition.scheduling import Scheduler, encode_in_turn

SIZE = 30


class Network:
    """It negates. Its first batch is held until `go` is set."""

    def __init__(self):
        self.batches, self.begun, self.go = [], threading.Event(), threading.Event()

    def __call__(self, waveforms):
        self.batches.append([len(each) for each in waveforms])
        if len(self.batches) == 1:
            self.begun.set()
            assert self.go.wait(60)
        if any(np.isnan(each).any() for each in waveforms):
            raise ZeroDivisionError
        return [-each for each in waveforms]


@pytest.mark.parametrize("fails", [False, True])
def test_a_stream_goes_before_the_rest_of_a_file_and_takes_its_short_parts_along(
    fails, monkeypatch
):
    monkeypatch.setattr(scheduling, "_PATIENCE_SECONDS", 60)
    scheduler, network = Scheduler(), Network()
    parts = [np.arange(size) + 1.0 for size in (25, 4, 40, 20)]
    parts[1] *= np.nan if fails else 1
    with ThreadPoolExecutor(1, initializer=scheduler.adopt_thread) as pool:
        file = pool.submit(encode_in_turn, network, parts, SIZE)
        assert network.begun.wait(60)
        with scheduler.live():
            network.go.set()
            assert encode_in_turn(network, [np.ones(5)], SIZE)[0].tolist() == [-1] * 5
            assert network.batches == [[40], [5, 4], *[[5]] * fails]
    if fails:
        assert isinstance(file.exception(), ZeroDivisionError)
    else:
        assert [each.tolist() for each in file.result()] == [(-each).tolist() for each in parts]
        assert network.batches[2:] == [[25], [20]]


def test_busy_streams_do_not_starve_a_file(monkeypatch):
    monkeypatch.setattr(scheduling, "_PATIENCE_SECONDS", 0.01)
    scheduler = Scheduler()
    with ThreadPoolExecutor(1, initializer=scheduler.adopt_thread) as pool, scheduler.live():
        assert len(pool.submit(encode_in_turn, list, [np.ones(25)] * 3, SIZE).result(60)) == 3
