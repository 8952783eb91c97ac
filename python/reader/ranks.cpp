#include "python/reader/ranks.h"

#include "recording/analysis/paces.h"

namespace recscope::python {
namespace {

using recording::RankComparison;

py::list describeRounds(const RankComparison& paces) {
  return listOf(paces.rounds, [](const RankComparison::Round& round) {
    return makeRow(
        "ranks.Round",
        {{"first", round.first},
         {"count", round.count},
         {"wall_ns", round.wall_ns},
         {"least_wait_ns", round.least_wait_ns}});
  });
}

py::list describePaces(const RankComparison& paces) {
  return listOf(paces.ranks, [](const RankComparison::RankTotals& pace) {
    return makeRow(
        "ranks.RankTotals",
        {{"process", pace.process},
         {"count", pace.count},
         {"wall_ns", pace.wall_ns},
         {"wait_ns", pace.wait_ns},
         {"excess_ns", pace.excess_ns},
         {"largest_excess_ns", pace.largest_excess_ns},
         {"phases", pace.phases.ns}});
  });
}

struct OwnScope {
  uint32_t node = 0;
  uint64_t count = 0;
  uint64_t total_ns = 0;
  uint64_t self_ns = 0;
  uint64_t backward_ns = 0;
};

} // namespace

void bindRanks(py::module_& module) {
  py::class_<RankComparison>(module, "RankComparison")
      .def(
          "basis",
          [](const RankComparison& self) { return toPython(self.basis); })
      .def("rounds", &describeRounds)
      .def("ranks", &describePaces)
      .def("saving", &RankComparison::saving)
      .def("excess_by_phase", &RankComparison::excessByPhase)
      .def("heat", &RankComparison::heat);
}

py::object describeWaiting(const recording::Process& process) {
  const recording::Contents& contents = process.contents;
  const auto unixNs = [&](uint64_t ns) {
    return ns != 0 ? contents.unixNs(ns) : 0;
  };
  const auto membership = [&](const recording::GroupRecord& group) {
    return makeRow(
        "ranks.Membership",
        {{"group", group.id},
         {"size", group.size},
         {"collectives", group.collectives},
         {"messages", group.messages},
         {"latest_ns", unixNs(group.latest_ns)},
         {"is_latest_a_message", group.is_latest_a_message != 0},
         {"latest_collective", textIn(group.latest_collective)}});
  };
  return makeRow(
      "ranks.Waiting",
      {{"since_ns", unixNs(contents.waiting.since_ns)},
       {"until_ns", unixNs(contents.waiting.until_ns)},
       {"has_failed", contents.waiting.has_failed != 0},
       {"groups", listOf(contents.groups, membership)}});
}

py::list describeScopes(const recording::Process& process, size_t limit) {
  const auto& paths = process.contents.paths;
  std::map<uint32_t, OwnScope> by_node;
  for (size_t i = 1; i < paths.size(); ++i) {
    if (const auto& totals = paths[i].totals; !isKernel(paths[i].kind)) {
      OwnScope& scope = by_node[process.nodes[i]];
      scope.node = process.nodes[i];
      scope.count += totals.count;
      scope.total_ns += totals.total_ns;
      scope.self_ns += totals.self_ns;
      scope.backward_ns += totals.backward_ns;
    }
  }
  std::vector<OwnScope> scopes;
  scopes.reserve(by_node.size());
  for (const auto& [node, scope] : by_node) {
    scopes.push_back(scope);
  }
  std::ranges::sort(scopes, std::greater(), [](const OwnScope& scope) {
    return scope.self_ns + scope.backward_ns;
  });
  scopes.resize(std::min(scopes.size(), limit));
  return listOf(scopes, [](const OwnScope& scope) {
    return makeRow(
        "ranks.OwnScope",
        {{"node", scope.node},
         {"count", scope.count},
         {"total_ns", scope.total_ns},
         {"self_ns", scope.self_ns},
         {"backward_ns", scope.backward_ns}});
  });
}

} // namespace recscope::python
