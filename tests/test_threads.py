import itertools
import threading

import pytest

from sonant.threads import map_ahead, prefetch


def test_prefetch_keeps_order_and_raises_in_turn():
    def items():
        yield from (None, 0, threading.current_thread())
        raise KeyError("late")

    ahead = prefetch(items())
    assert [next(ahead), next(ahead)] == [None, 0]
    assert next(ahead) is not threading.current_thread()
    with pytest.raises(KeyError, match="late"):
        next(ahead)


def test_prefetch_reads_no_further_than_its_depth():
    source = itertools.count()
    ahead = prefetch(source, depth=2)
    assert next(ahead) == 0
    ahead.close()
    assert next(source) == 3


def test_map_ahead_keeps_the_order_and_runs_items_at_once(monkeypatch):
    monkeypatch.setattr("sonant.threads.num_cores", lambda: 3)
    together = threading.Barrier(3, timeout=60)
    assert list(map_ahead(lambda n: (together.wait(), -n)[1], range(6))) == [0, -1, -2, -3, -4, -5]


def test_map_ahead_reads_no_further_ahead_on_many_cores(monkeypatch):
    monkeypatch.setattr("sonant.threads.num_cores", lambda: 64)
    source = itertools.count()
    ahead = map_ahead(str, source)
    assert next(ahead) == "0"
    ahead.close()
    assert next(source) == 4


@pytest.mark.parametrize("items", [lambda: ["1", "2", "x"], lambda: map(float, "12x")])
def test_map_ahead_gives_what_came_before_an_error_of_the_function_or_of_the_items(items):
    ahead = map_ahead(int, items())
    assert [next(ahead), next(ahead)] == [1, 2]
    with pytest.raises(ValueError, match="'x'"):
        next(ahead)
