"""Records that Python builds and compiled kernels receive as one pointer.

A record mirrors its fields in a C struct. Kernels therefore need neither numba's argument unboxing,
which is slow to compile, nor its reference counting, whose atomic operations stall parallel chains.

| Annotation | In a kernel |
| --- | --- |
| `int`, `float`, `bool` | A scalar. It can be assigned, and Python sees the new value. |
| `Floats1D` ... `Integers2D` | An array that shares its memory with Python's. |
| A `Record` subclass | That record. |
| `np.random.Generator` | A generator that shares its state with Python's. |
| `Callable[[...], ...]` | A hook: it calls each of a list of bound kernels, and sums the results. |
"""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self, get_args, get_origin, get_type_hints

import numpy as np

from groupfa.models.runtime import arrays

ARRAY_TYPES: dict[Any, tuple[type, int]] = {
    arrays.Floats1D: (np.float64, 1),
    arrays.Floats2D: (np.float64, 2),
    arrays.Floats3D: (np.float64, 3),
    arrays.Floats4D: (np.float64, 4),
    arrays.Integers1D: (np.int64, 1),
    arrays.Integers2D: (np.int64, 2),
}
SCALAR_TYPES: dict[Any, Any] = {int: ctypes.c_int64, bool: ctypes.c_int64, float: ctypes.c_double}
GENERATOR_FUNCTIONS = ("next_uint64", "next_uint32", "next_double")


@dataclass(frozen=True)
class _Allocation:
    shape: tuple[str | int, ...]


def zeros(*shape: str | int) -> Any:
    """Declare a field that defaults to zeros. A string is a key of the constructor's `sizes`."""
    return _Allocation(shape)


def hook() -> Any:
    """Declare a hook that defaults to no kernels. Assign it a list of (kernel, record) pairs."""
    return ()


class Record:
    """Base class of the records. Subclasses declare fields by annotation, as dataclasses do."""

    def __init__(self, sizes: Mapping[str, int] | None = None, /, **fields: Any) -> None:
        layout = self._get_layout()
        native = layout.struct()
        vars(self).update(_native=native, _tables={}, address=ctypes.addressof(native))
        for name, annotation in layout.annotations.items():
            value = fields.pop(name) if name in fields else layout.defaults[name]
            if isinstance(value, _Allocation):
                shape = [sizes[n] if sizes and isinstance(n, str) else n for n in value.shape]
                value = np.zeros(shape, ARRAY_TYPES[annotation][0])
            self._store(name, annotation, value)
        if fields:
            raise TypeError(f"{type(self).__name__} has no field {next(iter(fields))!r}")

    def __init_subclass__(cls) -> None:
        # A default left on the class would hide the struct's value from `__getattr__`.
        public = [name for name in vars(cls) if not name.startswith("_")]
        cls._defaults = {name: vars(cls)[name] for name in public}  # type: ignore[attr-defined]
        for name in public:
            delattr(cls, name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._store(name, self._get_layout().annotations[name], value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._get_layout().annotations}

    def __setstate__(self, fields: dict[str, Any]) -> None:
        Record.__init__(self, **fields)

    def __replace__(self, **changes: Any) -> Self:
        return type(self)(**self.__getstate__() | changes)

    @classmethod
    def _get_layout(cls: Any) -> RecordLayout:
        return get_layout(cls)

    def _store(self, name: str, annotation: Any, value: Any) -> None:
        if annotation in SCALAR_TYPES:
            return setattr(self._native, name, annotation(value))
        if annotation in ARRAY_TYPES:
            if (value.dtype, value.ndim) != ARRAY_TYPES[annotation] or not value.flags.c_contiguous:
                raise TypeError(f"{type(self).__name__}.{name} must be a contiguous {annotation}")
            words = value.ctypes.data, *value.shape
        elif annotation is np.random.Generator:
            words = _get_generator_words(value)
        elif is_hook(annotation):
            rows = [kernel.bind(record, annotation) for kernel, record in value]
            table = self._tables[name] = (2 * ctypes.c_int64 * len(rows))(*rows)
            words = ctypes.addressof(table), len(rows)
        elif type(value) is annotation:
            words = (value.address,)
        else:
            raise TypeError(f"{type(self).__name__}.{name} must be a {annotation.__name__}")
        setattr(self._native, name, words)
        vars(self)[name] = value  # which also keeps the memory alive


class RecordLayout(NamedTuple):
    """The fields of a `Record` subclass, and the C struct that holds them in 8-byte words."""

    annotations: dict[str, Any]
    defaults: dict[str, Any]
    struct: Any


@cache
def get_layout(record_class: Any) -> RecordLayout:
    """Return the layout of a `Record` subclass."""
    annotations = get_type_hints(record_class)
    members = [
        (name, SCALAR_TYPES.get(annotation) or ctypes.c_int64 * _count_words(annotation))
        for name, annotation in annotations.items()
    ]
    struct = type(record_class.__name__, (ctypes.Structure,), {"_fields_": members})
    return RecordLayout(annotations, record_class._defaults, struct)


def is_hook(annotation: Any) -> bool:
    """Return True if `annotation` is that of a hook."""
    return get_origin(annotation) is Callable


def get_hook_signature(annotation: Any) -> list[Any]:
    """Return the annotations of a hook's parameters, followed by that of its result."""
    parameters, result = get_args(annotation)
    return [*parameters, result or type(None)]


def _count_words(annotation: Any) -> int:
    if annotation in ARRAY_TYPES:
        return 1 + ARRAY_TYPES[annotation][1]
    if annotation is np.random.Generator:
        return 1 + len(GENERATOR_FUNCTIONS)
    return 2 if is_hook(annotation) else 1


def _get_generator_words(rng: np.random.Generator) -> tuple[Any, ...]:
    interface = rng.bit_generator.ctypes
    functions = (getattr(interface, name) for name in GENERATOR_FUNCTIONS)
    return interface.state_address, *(ctypes.cast(f, ctypes.c_void_p).value for f in functions)
