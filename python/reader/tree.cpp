#include "python/reader/tree.h"

#include "recording/format/histogram.h"

namespace recscope::python {

py::list describeColumns() {
  constexpr std::array kUnits = {"count", "ns", "text", "bytes"};
  constexpr std::array kSums = {
      "total", "charged", "least", "most", "percentile", "agreed", "held"};
  constexpr std::array kShown = {"always", "if measured", "in details"};
  return listOf(recording::kColumns, [&](const recording::Column& column) {
    return makeRow(
        "columns.Column",
        {{"name", column.name},
         {"heading", column.heading},
         {"title", column.title},
         {"meaning", column.meaning},
         {"unit", kUnits.at(static_cast<size_t>(column.unit))},
         {"sum", kSums.at(static_cast<size_t>(column.sum))},
         {"shown", kShown.at(static_cast<size_t>(column.shown))},
         {"whole", column.whole},
         {"part_of", column.part_of},
         {"dropped", column.dropped}});
  });
}

py::object describeNode(const recording::Tree::Node& node) {
  return makeRow(
      "snapshot.Node", {{"parent", node.parent}, {"name", node.name}});
}

py::list describeFigures(const recording::Tree::Row& row) {
  return listOf(row.figures, [](const recording::Figure& figure) {
    return std::visit([](const auto& each) { return toPython(each); }, figure);
  });
}

py::list describeHistogram(const recording::Tree::Node& node) {
  return listOf(node.totals.buckets, [](const auto& entry) {
    const auto& [bucket, count] = entry;
    return makeRow(
        "snapshot.Bucket",
        {{"low_ns", recording::lowestOf(bucket)},
         {"high_ns", recording::lowestOf(bucket + 1)},
         {"calls", count}});
  });
}

py::list describeKernels(const recording::Tree::Node& node) {
  return listOf(node.kernels, [](const auto& entry) {
    const auto& [key, totals] = entry;
    const auto& [name, is_backward] = key;
    return makeRow(
        "snapshot.Kernel",
        {{"name", name},
         {"count", totals.count},
         {"total_ns", totals.total_ns},
         {"is_backward", is_backward}});
  });
}

} // namespace recscope::python
