"""Every patch of Dynamo and Inductor, which have no hooks for labels.

A row has a method of the compiler's, its parameters, and the function in this directory that wraps
it. A row with no function only checks a method that the wrappers call. The wrappers change no graph
that has no labels.
"""

import functools
import os
import sys

from recscope._common.import_hook import when_imported
from recscope._torch import patching

_Row = tuple[str, str, str | None]

DYNAMO: list[_Row] = [
    ("variables.builder:VariableBuilder._wrap", "self, value", "dynamo:wrap"),
    ("variables.builder:SourcelessBuilder.create", "tx, value", "dynamo:wrap_sourceless"),
    (
        "variables.user_defined:UserDefinedClassVariable.call_function",
        "self, tx, args, kwargs",
        "dynamo:construct",
    ),
    (
        "symbolic_convert:InstructionTranslatorBase._format_value",
        "self, fmt_spec, flags",
        "dynamo_text:format_value",
    ),
    (
        "symbolic_convert:InstructionTranslatorBase._convert_value",
        "self, value, flag",
        "dynamo_text:convert_value",
    ),
    (
        "variables.nn_module:UnspecializedNNModuleVariable.call_function",
        "self, tx, args, kwargs",
        "dynamo_modules:call_module",
    ),
    (
        "variables.nn_module:NNModuleVariable.call_function",
        "self, tx, args, kwargs",
        "dynamo_modules:call_module",
    ),
    (
        "variables.functions:UserMethodVariable.call_function",
        "self, tx, args, kwargs",
        "dynamo_modules:call_method",
    ),
    ("convert_frame:fullgraph_capture", "...", "dynamo_modules:capture_to_save"),
    ("output_graph:OutputGraph.count_calls", "self", "dynamo_graph:count_calls"),
    ("output_graph:OutputGraph.compile_subgraph", "self, ...", "dynamo_graph:compile_subgraph"),
    ("output_graph:OutputGraph.call_user_compiler", "self, gm, ...", "dynamo_graph:call_backend"),
    ("metrics_context:MetricsContext.__enter__", "self", "dynamo_compiling:begin_metrics"),
    ("metrics_context:MetricsContext.__exit__", "self, ...", "dynamo_compiling:end_metrics"),
    (
        "callback:CompilationCallbackHandler.install_callbacks",
        "self, ...",
        "dynamo_compiling:with_callbacks",
    ),
    ("guards:GuardBuilder.get_guard_manager", "self, guard", None),
    ("guards:get_verbose_code_parts", "code_parts, guard, ...", None),
    ("variables.functions:UserMethodVariable.self_args", "self", None),
    ("variables.functions:UserMethodVariable.get_function", "self, ...", None),
    ("output_graph:OutputGraph.new_var", "self, name", None),
    ("codegen:PyCodegen.add_push_null", "self, gen_fn, ...", None),
    ("codegen:PyCodegen.load_import_from", "self, module_name, object_name", None),
]

INDUCTOR: list[_Row] = [
    ("scheduler:Scheduler.codegen_extern_call", "self, scheduler_node", "inductor:emit_call"),
    ("scheduler:Scheduler.can_fuse", "self, node1, node2, ...", "inductor:can_fuse"),
    ("scheduler:Scheduler.compute_last_usage", "self", "inductor:finish_schedule"),
    ("ir:FallbackKernel.has_side_effects", "self", "inductor:has_side_effects"),
    ("pattern_matcher:is_mutation_op", "node", "inductor:is_mutation_op"),
    ("fx_passes.post_grad:reorder_for_locality", "graph", "inductor:reorder_for_locality"),
    ("graph:GraphLowering.run_node", "self, n", "inductor:lower"),
    ("compile_fx:partition_fn", "gm, ...", "inductor_backward:partition"),
    ("scheduler:Scheduler.enter_context", "self, node", "inductor_backward:before_node"),
    ("scheduler:Scheduler.flush", "self", None),
]

# Only torch 2.9 needs this one.
_GRAPH_LABEL: _Row = ("output_code:record_function", "...", "inductor:label_graph")

# By the compiler's package: the import after which it can be patched, the rows, and what they do.
_COMPILERS = {
    "torch._dynamo": ("torch._dynamo", DYNAMO, "labels inside torch.compile and strict export"),
    "torch._inductor": ("torch._inductor.compile_fx", INDUCTOR, "labels inside compiled graphs"),
}

# The compilers that have been imported, but could not be patched.
unpatched: set[str] = set()


def apply_on_import() -> None:
    if os.environ.get("RECSCOPE_PATCH_COMPILERS") != "0":
        for package, (trigger, _, _) in _COMPILERS.items():
            when_imported(trigger, functools.partial(_apply, package))


def _apply(package: str) -> None:
    _, rows, feature = _COMPILERS[package]
    if hasattr(sys.modules.get(f"{package}.output_code"), "record_function"):
        rows = [*rows, _GRAPH_LABEL]
    patches = (
        patching.Patch(f"{package}.{target}", parameters, wrapper and f"{__package__}.{wrapper}")
        for target, parameters, wrapper in rows
    )
    if not patching.apply(feature, patches):
        unpatched.add(package)
