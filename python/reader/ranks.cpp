// _reading/ranks.py names the fields of each tuple.

#include "python/reader/ranks.h"

#include "recording/analysis/paces.h"

namespace recscope::python {

using recording::Paces;

void bindRanks(py::module_& module) {
  py::class_<Paces>(module, "Paces")
      .def(
          "basis",
          [](const Paces& self) { return static_cast<int>(self.basis); })
      .def(
          "rounds",
          [](const Paces& self) {
            return listOf(self.rounds, [](const Paces::Round& each) {
              return py::make_tuple(
                  each.first, each.count, each.wall, each.least_wait);
            });
          })
      .def(
          "ranks",
          [](const Paces& self) {
            return listOf(self.ranks, [](const Paces::Rank& each) {
              return py::make_tuple(
                  each.process,
                  each.count,
                  each.wall,
                  each.wait,
                  each.excess,
                  each.largest_excess,
                  each.phases.ns);
            });
          })
      .def("saving", &Paces::saving)
      .def("excess_by_phase", &Paces::excessByPhase)
      .def("heat", &Paces::heat);
}

py::tuple describeWaiting(const recording::Process& process) {
  const recording::Contents& contents = process.contents;
  const auto unixNs = [&](uint64_t ns) {
    return ns != 0 ? contents.unixNs(ns) : 0;
  };
  return py::make_tuple(
      unixNs(contents.waiting.since_ns),
      unixNs(contents.waiting.until_ns),
      contents.waiting.has_failed != 0,
      listOf(contents.groups, [&](const recording::GroupRecord& each) {
        const auto& name = each.latest_collective;
        return py::make_tuple(
            each.id,
            each.size,
            each.collectives,
            each.messages,
            unixNs(each.latest_ns),
            each.is_latest_a_message != 0,
            decode({name.begin(), std::ranges::find(name, '\0')}));
      }));
}

py::list describeScopes(const recording::Process& process, size_t limit) {
  const auto& paths = process.contents.paths;
  std::map<uint32_t, std::array<uint64_t, 4>> by_node;
  for (size_t i = 1; i < paths.size(); ++i) {
    if (const auto& totals = paths[i].totals; !isKernel(paths[i].kind)) {
      auto& [count, total_ns, self_ns, backward_ns] = by_node[process.nodes[i]];
      count += totals.count;
      total_ns += totals.total_ns;
      self_ns += totals.self_ns;
      backward_ns += totals.backward_ns;
    }
  }
  std::vector<std::pair<uint32_t, std::array<uint64_t, 4>>> rows(
      by_node.begin(), by_node.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) {
    return row.second[2] + row.second[3];
  });
  rows.resize(std::min(rows.size(), limit));
  return listOf(rows, [](const auto& row) {
    const auto& [count, total_ns, self_ns, backward_ns] = row.second;
    return py::make_tuple(row.first, count, total_ns, self_ns, backward_ns);
  });
}

} // namespace recscope::python
