"""numba's typing and lowering of the records in `groupfa.models.runtime.records`."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, signature
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)
from numba.np.arrayobj import populate_array

from groupfa.models.runtime.records import (
    ARRAY_TYPES,
    GENERATOR_FUNCTIONS,
    SCALAR_TYPES,
    get_hook_signature,
    get_layout,
    is_hook,
)

_WORD = ir.IntType(64)
_SIMPLE_TYPES: dict[Any, Any] = {
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
    type(None): types.void,
    np.random.Generator: types.npy_rng,
}


def to_numba_type(annotation: Any) -> Any:
    """Return the numba type of a record's field or of a kernel's parameter."""
    if annotation in _SIMPLE_TYPES:
        return _SIMPLE_TYPES[annotation]
    if annotation in ARRAY_TYPES:
        dtype, rank = ARRAY_TYPES[annotation]
        return types.Array(from_dtype(dtype), rank, "C")
    if is_hook(annotation):
        return _HookType(tuple(map(to_numba_type, get_hook_signature(annotation))))
    return _RecordType(annotation)


class _RecordType(types.Type):
    """A pointer to a record's struct."""

    def __init__(self, record_class: type) -> None:
        self.record_class = record_class
        super().__init__(f"{record_class.__module__}.{record_class.__name__}")

    @property
    def key(self) -> Any:
        return self.record_class


class _HookType(types.Callable):
    """A pointer to a hook's two words: the address of its table, and the table's row count."""

    def __init__(self, parameters_and_result: tuple[Any, ...]) -> None:
        *self.parameters, self.result = parameters_and_result
        super().__init__(f"hook{parameters_and_result}")

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if kws or len(args) != len(self.parameters):
            return None
        return signature(self.result, *self.parameters, recvr=self)

    def get_call_signatures(self) -> Any:
        return (), False

    def get_impl_key(self, sig: Any) -> Any:
        return _HookType


register_model(_RecordType)(models.OpaqueModel)
register_model(_HookType)(models.OpaqueModel)


@infer_getattr
class _RecordAttributes(AttributeTemplate):
    key = _RecordType

    def generic_resolve(self, record: _RecordType, name: str) -> Any:  # type: ignore[override]
        annotation = get_layout(record.record_class).annotations.get(name)
        return None if annotation is None else to_numba_type(annotation)


def _locate_field(builder: Any, record: _RecordType, pointer: Any, name: str) -> tuple[Any, Any]:
    """Return a field's annotation and a pointer to its first word."""
    layout = get_layout(record.record_class)
    offset = getattr(layout.struct, name).offset
    return layout.annotations[name], builder.gep(pointer, [_WORD(offset)], inbounds=True)


def _load_word(builder: Any, pointer: Any, index: Any) -> Any:
    """Load a word that no kernel changes, so that LLVM may hoist the load out of loops."""
    words = builder.bitcast(pointer, _WORD.as_pointer())
    word = builder.load(builder.gep(words, [_WORD(index) if isinstance(index, int) else index]))
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


def _cast_to_scalar(builder: Any, field: Any, annotation: Any) -> Any:
    return builder.bitcast(field, (ir.DoubleType() if annotation is float else _WORD).as_pointer())


@lower_getattr_generic(_RecordType)
def _load_field(context: Any, builder: Any, record: _RecordType, pointer: Any, name: str) -> Any:
    annotation, field = _locate_field(builder, record, pointer, name)
    if annotation in SCALAR_TYPES:
        value = builder.load(_cast_to_scalar(builder, field, annotation))
        return builder.trunc(value, ir.IntType(1)) if annotation is bool else value
    if annotation in ARRAY_TYPES:
        return _load_array(context, builder, to_numba_type(annotation), field)
    if annotation is np.random.Generator:
        return _load_generator(context, builder, field)
    if is_hook(annotation):
        return field
    return builder.inttoptr(_load_word(builder, field, 0), cgutils.voidptr_t)


@lower_setattr_generic(_RecordType)
def _store_field(context: Any, builder: Any, sig: Any, args: Any, name: str) -> None:
    annotation, field = _locate_field(builder, sig.args[0], args[0], name)
    if annotation not in SCALAR_TYPES:
        raise TypeError(f"a kernel can assign only to a scalar field, and {name!r} is not one")
    stored = types.float64 if annotation is float else types.int64
    value = context.cast(builder, args[1], sig.args[1], stored)
    builder.store(value, _cast_to_scalar(builder, field, annotation))


def _load_array(context: Any, builder: Any, array_type: Any, field: Any) -> Any:
    array = context.make_array(array_type)(context, builder)
    shape = [_load_word(builder, field, 1 + axis) for axis in range(array_type.ndim)]
    strides = [_WORD(8)]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.inttoptr(_load_word(builder, field, 0), array.data.type)
    populate_array(array, data, shape, strides, _WORD(8), meminfo=None)
    return array._getvalue()


def _load_generator(context: Any, builder: Any, field: Any) -> Any:
    source = cgutils.create_struct_proxy(types.npy_bitgen)(context, builder)
    source.state = _load_word(builder, field, 0)
    for index, name in enumerate(GENERATOR_FUNCTIONS, start=1):
        setattr(source, f"fnptr_{name}", _load_word(builder, field, index))
    generator = cgutils.create_struct_proxy(types.npy_rng)(context, builder)
    generator.bit_generator = source._getvalue()
    return generator._getvalue()


@lower_builtin(_HookType, _HookType, types.VarArg(types.Any))
def _call_hook(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """Call `kernel(record, *args)` for each (kernel, record) row of the hook's table."""
    hook, (field, *arguments) = sig.args[0], args
    parameters = [cgutils.voidptr_t, *(argument.type for argument in arguments)]
    function_type = ir.FunctionType(context.get_value_type(hook.result), parameters)
    table = builder.inttoptr(_load_word(builder, field, 0), cgutils.voidptr_t)
    total = cgutils.alloca_once_value(builder, ir.DoubleType()(0))
    with cgutils.for_range(builder, _load_word(builder, field, 1)) as loop:
        row = builder.gep(table, [builder.mul(loop.index, _WORD(16))])
        function = builder.inttoptr(_load_word(builder, row, 0), function_type.as_pointer())
        record = builder.inttoptr(_load_word(builder, row, 1), cgutils.voidptr_t)
        result = builder.call(function, [record, *arguments])
        if hook.result == types.float64:
            builder.store(builder.fadd(builder.load(total), result), total)
    return builder.load(total) if hook.result == types.float64 else context.get_dummy_value()
