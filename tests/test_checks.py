import itertools
import operator

import jax.numpy as jnp
import numpy as np
import pytest

from sonant import checks

ORDERS = {
    checks.less: operator.lt,
    checks.at_most: operator.le,
    checks.greater: operator.gt,
    checks.at_least: operator.ge,
    checks.equal: operator.eq,
    checks.not_equal: operator.ne,
}


def passes(check, *arguments, **options):
    try:
        return check("value", *arguments, **options) is None
    except ValueError:
        return False


def test_relations_agree_with_python():
    numbers = [-1, 0, 0.5, 2**70, float("inf"), float("nan")]
    for (check, relation), a, b in itertools.product(ORDERS.items(), numbers, numbers):
        assert passes(check, a, b) == relation(a, b), (check, a, b)


@pytest.mark.parametrize(("open_low", "open_high"), [*itertools.product([False, True], repeat=2)])
def test_the_ends_of_an_interval(open_low, open_high):
    ends = {"open_low": open_low, "open_high": open_high}
    found = [passes(checks.between, value, 0, 2, **ends) for value in (-1, 0, 1, 2, 3, np.nan)]
    assert found == [False, not open_low, True, not open_high, False, False]


@pytest.mark.parametrize(
    ("check", "good", "bad"),
    [
        (checks.equal, ([1, 2], (1, 2)), ([1, 2], (1, 2, 3))),
        (checks.equal, (np.arange(2), jnp.arange(2.0)), (np.ones(2), 1)),
        (checks.equal, ([[1], [2, 3]], ((1,), np.array([2, 3]))), ("1", 1)),
        (checks.equal, ({"a": np.ones(2)}, {"a": [1, 1]}), (None, 0)),
        (checks.not_equal, (np.array([1, 2]), [1, 3]), (np.array([1, 2]), (1, 2))),
        (checks.less, ([1, 2], (2, 3)), ([1, 5], (2, 3))),
        (checks.less, (np.ones((2, 2)), 2), (None, 2)),
        (checks.at_least, ([], 0), ([1, 2], [1, 2, 3])),
        (checks.member, ((1, 2), [[1, 2], [3]]), (np.array([1, 2]), [1, 2])),
        (checks.member, ("b", {"a", "b"}), ("ab", "ab")),
        (checks.instance, (1, (int, str)), (1.0, int)),
        (checks.is_none, (None,), (np.zeros(2),)),
        (checks.not_none, (0,), (None,)),
        (checks.count, (np.int32(1),), (True,)),
        (checks.count, (0, 0), (2.0,)),
        (checks.divides, (3, 6), (0, 6)),
    ],
)
def test_operands_are_compared_by_value(check, good, bad):
    assert passes(check, *good)
    assert not passes(check, *bad)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({}, "size ([3, 9]) must be less than 4"),
        ({"other_name": "limit"}, "size ([3, 9]) must be less than limit (4)"),
        ({"description": "the width"}, "the width must be less than 4"),
        ({"other_description": "the limit"}, "size ([3, 9]) must be less than the limit"),
        ({"message": "Too wide", "error": IndexError}, "Too wide"),
    ],
)
def test_messages_need_no_source(overrides, message):
    scope = {"checks": checks, "sizes": np.array([3, 9]), "overrides": overrides}
    with pytest.raises(overrides.get("error", ValueError)) as caught:
        eval("checks.less('size', sizes, 4, **overrides)", scope)
    assert str(caught.value) == message


def test_a_misspelt_keyword_is_refused_even_when_the_check_holds():
    with pytest.raises(TypeError, match="mesage"):
        checks.less("size", 1, 2, mesage="Too wide")
