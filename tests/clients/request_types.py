"""Checks JSON against the TypedDicts of an SDK. Unlike pydantic's default, it refuses a key that the type lacks."""

import collections.abc
import functools
import types
import typing
from typing import get_args, get_origin

import typing_extensions

WRAPPERS = (typing_extensions.Required, typing_extensions.NotRequired, typing.Annotated)


@functools.cache
def members(shape):
    return typing_extensions.get_type_hints(shape, include_extras=True)


def is_required(shape):
    return get_origin(shape) is typing_extensions.Required


def faults(value, shape, at="body"):
    """What keeps `value` from being of the type `shape`."""
    origin, arguments = get_origin(shape), get_args(shape)
    mismatch = [f"{at}: {str(value)[:80]} is not {str(shape)[:80]}"]
    if origin in WRAPPERS:
        return faults(value, arguments[0], at)
    if isinstance(shape, typing_extensions.TypeAliasType):
        return faults(value, shape.__value__, at)
    if origin in (typing.Union, types.UnionType):
        # The alternative whose faults lie deepest is the one that was meant.
        found = [faults(value, alternative, at) for alternative in arguments]
        return min(found, key=lambda each: (bool(each), -min((f.index(":") for f in each), default=0), len(each)))
    if origin in (typing.Literal, typing_extensions.Literal):
        return [] if any(value == word and type(value) is type(word) for word in arguments) else mismatch
    if typing_extensions.is_typeddict(shape):
        if not isinstance(value, dict):
            return mismatch
        known = members(shape)
        found = [f"{at}: lacks {name}" for name, member in known.items() if is_required(member) and name not in value]
        found += [f"{at}: has no member {name}" for name in value if name not in known]
        return found + [f for name in value if name in known for f in faults(value[name], known[name], f"{at}.{name}")]
    if origin is dict:
        if not isinstance(value, dict):
            return mismatch
        return [fault for name, member in value.items() for fault in faults(member, arguments[1], f"{at}.{name}")]
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        if not isinstance(value, list):
            return mismatch
        return [fault for n, element in enumerate(value) for fault in faults(element, arguments[0], f"{at}[{n}]")]
    # The SDK also takes an open file or a path for an image, which JSON cannot be.
    if origin is not None:
        return mismatch
    return [] if isinstance(value, (int, float) if shape is float else shape) else mismatch
