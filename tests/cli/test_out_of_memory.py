import jax.numpy as jnp
import numpy as np
import pytest


@pytest.mark.parametrize("library", [np, jnp])
def test_an_allocation_that_fails_gets_one_message(sonant, monkeypatch, library):
    """No machine has the address space for it, so nothing is touched."""
    monkeypatch.setattr("sonant.cli.app", lambda **_: float(library.ones((2**29, 2**29))[0, 0]))
    status, out, [message] = sonant("transcribe")
    assert (status, out) == (1, [])
    assert "not enough memory" in message


def test_another_runtime_error_is_a_bug_and_shows_as_one(sonant, monkeypatch):
    def fail(**_):
        raise RuntimeError("a bug")

    monkeypatch.setattr("sonant.cli.app", fail)
    with pytest.raises(RuntimeError, match="a bug"):
        sonant("transcribe")
