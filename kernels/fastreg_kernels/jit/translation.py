"""From a Python function to LLVM's instructions, by the few of Numba's passes that kernels need.

Kernels hold only numbers, pointers and tuples of them. `njit` provides for much else: it imports
its versions of NumPy and of Python's containers, tries them all at each `+`, and keeps track of
when each variable dies. This module is imported only when something has to be compiled.
"""

import math
import operator
from collections import Counter
from functools import cache
from typing import Any

from llvmlite import ir as llvm_ir
from numba.core import bytecode, callconv, compiler, errors, funcdesc, imputils, ir, types
from numba.core.interpreter import Interpreter
from numba.core.ir_utils import rename_labels
from numba.core.lowering import Lower
from numba.core.registry import cpu_target
from numba.core.ssa import reconstruct_ssa
from numba.core.targetconfig import ConfigStack
from numba.core.transforms import canonicalize_cfg
from numba.core.typed_passes import PreLowerStripPhis
from numba.core.typeinfer import TypeInferer
from numba.core.typing import BaseContext, collections, mathdecl, templates  # noqa: F401

# Importing these registers their operations.
from numba.cpython import builtins, iterators, mathimpl, numbers, rangeobj, tupleobj  # noqa: F401

from . import interrupts, simd
from .calls import Callee, CalleeType, Function, traced
from .machine import Library, wrapper_name


class _Extremum(Callee):
    """`min` or `max` of numbers, with Python's treatment of NaN."""

    def __init__(self, function: Function, beats: Function) -> None:
        super().__init__(function)
        self._beats = beats

    def resolve(self, context: Any, kinds: Any) -> Any:
        common = context.unify_types(*map(types.unliteral, kinds))
        return common(*[common] * len(kinds))

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builtins.do_minmax(context, builder, signature.args, args, self._beats)


class _Truncation(Callee):
    """`int` of a number."""

    def resolve(self, context: Any, kinds: Any) -> Any:
        return types.int64(types.int64)

    def emit(self, context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return args[0]


@traced
def _hypot(a: float, b: float) -> simd.Float:
    return simd.Value(simd.declare("hypot", simd.F64, *simd.unify(a, b)))


#: Numba's own versions of these are Python functions, which each process would have to compile.
_BUILTINS: dict[Any, Callee] = {
    min: _Extremum(min, operator.lt),
    max: _Extremum(max, operator.gt),
    int: _Truncation(int),
    math.hypot: _hypot,
}


def _is_direct(rule: Any) -> bool:
    """Return whether a rule for typing needs no such Python function."""
    return not any(hasattr(each, "_overload_func") for each in getattr(rule, "templates", [rule]))


@cache
def _context() -> Any:
    """Return a copy of Numba's context that knows only of scalars, tuples and our own types."""
    rules = templates.Registry()
    rules.globals += [(function, CalleeType(callee)) for function, callee in _BUILTINS.items()]
    for registry in (templates.builtin_registry, mathdecl.registry):
        rules.functions += filter(_is_direct, registry.functions)
        rules.attributes += filter(_is_direct, registry.attributes)
        rules.globals += [
            (value, kind)
            for value, kind in registry.globals
            if _is_direct(kind) and value not in _BUILTINS
        ]
    typing, context = BaseContext(), cpu_target.target_context
    typing.install_registry(rules)
    context.install_registry(imputils.builtin_registry)
    context.install_registry(mathimpl.registry)
    numpy_errors = callconv.create_error_model("numpy", context)
    return context.subtarget(typing_context=typing, error_model=numpy_errors)


def _is_member(whole: Any, index: Any) -> bool:
    """Return whether these are the types of a tuple and of a constant index."""
    return isinstance(whole, types.BaseTuple) and isinstance(index, types.IntegerLiteral)


@cache
def _signature(function: Any, kinds: tuple[Any, ...]) -> Any:
    """Return the signature that a call or an operator has for arguments of these types."""
    if function is operator.getitem and _is_member(*kinds):
        return kinds[0][kinds[1].literal_value](*kinds)
    return _context().typing_context.resolve_function_type(function, kinds, {})


@cache
def _implementation(function: Any, signature: Any) -> Any:
    """Return what emits the instructions of an operator."""
    kind = _context().typing_context.resolve_value_type(function)
    return _context().get_function(kind, _signature(kind, signature.args))


class _Inference(TypeInferer):
    """Type inference that remembers each operator's signatures."""

    def resolve_call(self, function: Any, kinds: Any, keywords: Any) -> Any:
        if keywords:
            return super().resolve_call(function, kinds, keywords)
        return _signature(function, tuple(kinds))


class _Lowering(Lower):
    """The translation of typed statements to LLVM's instructions, with blocks in forward order."""

    def _find_singly_assigned_variable(self) -> None:
        """Keep all such variables off the stack, not only those that stay within one block."""
        blocks = self.blocks.values()
        counts = Counter(each.target.name for one in blocks for each in one.find_insts(ir.Assign))
        self._singly_assigned_vars = {name for name, count in counts.items() if count == 1}
        self._blk_local_varmap: dict[str, Any] = {}

    def lower_block(self, block: Any) -> None:
        """Emit a block's statements, with no notes for debuggers and no reference counts."""
        for statement in block.body:
            self.loc = statement.loc
            if isinstance(statement, ir.Assign):
                name = statement.target.name
                value = self.lower_assign(self.typeof(name), statement)
                if name in self._singly_assigned_vars:
                    self._blk_local_varmap[name] = value
                else:
                    self.builder.store(value, self.getvar(name))
            else:
                self.lower_inst(statement)

    def _apply(self, function: Any, signature: Any, *operands: Any) -> Any:
        """Emit an operator, whose signature Numba would look for again each time."""
        values = list(map(self._cast_var, operands, signature.args))
        return _implementation(function, signature)(self.builder, values)

    def lower_binop(self, kind: Any, expression: Any, function: Any) -> Any:
        signature, right = self.fndesc.calltypes[expression], self.typeof(expression.rhs.name)
        if function is operator.pow and isinstance(right, types.IntegerLiteral):
            base = self._cast_var(expression.lhs, signature.args[0])
            constant = signature.return_type(signature.args[0], types.Omitted(right.literal_value))
            value = numbers.static_power_impl(self.context, self.builder, constant, [base])
        else:
            value = self._apply(function, signature, expression.lhs, expression.rhs)
        return self.context.cast(self.builder, value, signature.return_type, kind)

    def lower_getitem(self, kind: Any, _: Any, whole: Any, index: Any, signature: Any) -> Any:
        if _is_member(*signature.args):
            position = signature.args[1].literal_value % len(signature.args[0])
            value = self.builder.extract_value(self.loadvar(whole.name), position)
        else:
            value = self._apply(operator.getitem, signature, whole, index)
        return self.context.cast(self.builder, value, signature.return_type, kind)

    def lower_setitem(self, span: Any, index: Any, value: Any, signature: Any) -> Any:
        return self._apply(operator.setitem, signature, span, index, value)

    def _lower_call_normal(self, kind: Any, expression: Any, signature: Any) -> Any:
        if not isinstance(kind, CalleeType):
            return super()._lower_call_normal(kind, expression, signature)
        args = self.fold_call_args(kind, signature, expression.args, expression.vararg, ())
        return kind.callee.emit(self.context, self.builder, signature, args)


def _wrap(function: Any, signature: Any) -> None:
    """Emit the function that Python calls, which unpacks the arguments and releases the GIL."""
    context, count = _context(), len(signature.args)
    boxed = context.get_argument_type(types.pyobject)
    header = llvm_ir.FunctionType(boxed, [boxed] * 3)  # self, arguments and keywords
    wrapper = llvm_ir.Function(function.module, header, wrapper_name(function.name))
    builder = llvm_ir.IRBuilder(wrapper.append_basic_block())
    python, arguments, values = context.get_python_api(builder), wrapper.args[1], []
    wrong = builder.icmp_signed("!=", python.tuple_size(arguments), python.py_ssize_t(count))
    with builder.if_then(wrong, likely=False):
        python.err_set_string("PyExc_TypeError", f"{function.name} takes {count} arguments")
        builder.ret(boxed(None))
    for index, kind in enumerate(signature.args):
        native = python.to_native_value(kind, python.tuple_getitem(arguments, index))
        with builder.if_then(native.is_error, likely=False):
            builder.ret(boxed(None))
        values.append(native.value)
    thread = python.save_thread()
    status, result = context.call_conv.call_function(
        builder, function, signature.return_type, signature.args, values, attrs=["noinline"]
    )
    python.restore_thread(thread)
    with builder.if_then(status.is_error, likely=False):
        python.raise_object(python.unserialize(status.excinfoptr))
        builder.ret(boxed(None))
    builder.ret(python.from_native_return(signature.return_type, result, None))


def _describe(name: str, function: Function, signature: Any) -> tuple[Any, Any]:
    """Return a function in Numba's intermediate form, and a description that has its types."""
    identity = bytecode.FunctionIdentity.from_function(function)
    body = Interpreter(identity).interpret(bytecode.ByteCode(identity))
    body.blocks = canonicalize_cfg(body.blocks)
    body = reconstruct_ssa(body)

    warnings = errors.WarningsFixer(errors.NumbaWarning)
    inference = _Inference(_context().typing_context, body, warnings)
    for index, argument in enumerate(body.arg_names):
        inference.seed_argument(argument, index, signature.args[index])
    inference.seed_return(signature.return_type)
    inference.build_constraint()
    inference.propagate()
    kinds, result, calls = inference.unify()

    body.blocks = rename_labels(PreLowerStripPhis()._strip_phi_nodes(body).blocks)
    description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
        body, kinds, result, calls, mangler=None, inline=False, noalias=False, abi_tags=()
    )
    description.mangled_name = name
    return body, description


def translate(name: str, function: Function, signature: Any, wrapped: bool) -> Library:
    """Return LLVM code that defines `name` and, if `wrapped`, a way in from Python."""
    interrupts.deliver()
    context, library = _context(), Library(name)
    with ConfigStack().enter(compiler.Flags()), context.push_code_library(library):
        body, description = _describe(name, function, signature)
        lowering = _Lowering(context, library, description, body)
        lowering.lower_normal_function(description)
        if wrapped:
            _wrap(lowering.function, signature)
        library.add_ir_module(lowering.module)
    return library
