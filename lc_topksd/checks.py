"""The ranges of settings, declared once."""

from collections.abc import Collection, Sequence
from numbers import Integral, Real
from typing import Any, Literal

from lc_topksd.errors import InputError

Lam = float | Literal["auto"]


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` if it is a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def check_lam(value: Any) -> Lam:
    """Return `value` if it is a number from 0 to 1, or "auto"."""
    if isinstance(value, str) and value == "auto":
        return "auto"
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f'lam must be a number from 0 to 1, or "auto", not {value!r}.')
    return float(value)


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Refuse a `value` that is none of the `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; not {value!r}.")


def check_keys(name: str, keys: Any) -> tuple[str, ...]:
    """Return `keys` if it is a list of field names."""
    if isinstance(keys, str) or not isinstance(keys, Sequence) or not all(isinstance(k, str) for k in keys):
        raise InputError(f'{name} must be a list of field names, such as ["text"]; not {keys!r}.')
    return tuple(keys)
