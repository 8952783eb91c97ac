#include "python/reader/close_ups.h"

namespace recscope::python {

py::object describeCloseUp(const recording::CloseUp& close_up) {
  const auto line = [&](const recording::CloseUpLine& row) {
    return makeRow(
        "close_ups.LineRow",
        {{"file", close_up.textOf(row.file)},
         {"line", row.line},
         {"function", close_up.textOf(row.function)},
         {"is_library", row.is_library != 0}});
  };
  const auto layer = [&](const recording::CloseUpLayer& row) {
    return makeRow(
        "close_ups.LayerRow",
        {{"parent", row.parent},
         {"line", row.line},
         {"name", close_up.textOf(row.name)},
         {"module_class", close_up.textOf(row.module_class)},
         {"calls", row.calls},
         {"forward_ns", row.forward_ns}});
  };
  const auto call = [&](const recording::CloseUpOperator& row) {
    return makeRow(
        "close_ups.OperatorRow",
        {{"parent", row.parent},
         {"layer", row.layer},
         {"line", row.line},
         {"phase", row.phase},
         {"is_node", row.is_node != 0},
         {"is_rerun", row.is_rerun != 0},
         {"name", close_up.textOf(row.name)},
         {"arguments", close_up.textOf(row.arguments)},
         {"calls", row.calls},
         {"self_ns", row.self_ns},
         {"lead_ns", row.lead_ns},
         {"transfer", row.transfer},
         {"device_ns", row.device_ns},
         {"idle_ns", row.idle_ns}});
  };
  const recording::CloseUpHead& head = close_up.head;
  return makeRow(
      "close_ups.CloseUp",
      {{"lines", listOf(close_up.lines, line)},
       {"layers", listOf(close_up.layers, layer)},
       {"operators", listOf(close_up.operators, call)},
       {"step", head.step},
       {"turn", head.turn},
       {"phases", head.phases.ns},
       {"calls", head.calls},
       {"input_elements", head.input_elements},
       {"tokens", head.tokens},
       {"padding", head.padding},
       {"spare_padding", head.spare_padding},
       {"padded_length", head.padded_length},
       {"precisions", head.precisions},
       {"is_timed_on_device", head.is_timed_on_device != 0}});
}

} // namespace recscope::python
