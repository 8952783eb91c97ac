// Fills in the page, and links its views to each other.

import d3 from "d3";
import { byId, element, goTo, showSection } from "./dom.js";
import { showFindings } from "./findings.js";
import { visible } from "./format.js";
import { showLayers } from "./layers.js";
import { LiveUpdates } from "./live.js";
import { MemoryView } from "./memory.js";
import { RankMap } from "./ranks.js";
import { readReport } from "./report.js";
import { SampleGraph } from "./sample_graph.js";
import { ScopeDetails } from "./scope_details.js";
import { ScopeGraph } from "./scope_graph.js";
import { ScopeTable } from "./scope_table.js";
import { buildScopeTree, findScope } from "./scopes.js";
import { SlowestCalls } from "./slowest_calls.js";
import { showStages } from "./stages.js";
import { StepChart } from "./step_chart.js";
import { startTooltips } from "./tooltip.js";

/** @param {Report} report */
function showReport(report) {
  const items = (texts) => texts.map((text) => element("li", "", visible(text)));
  document.title = `${visible(report.title)} - recscope`;
  byId("title").textContent = visible(report.title);
  byId("facts").append(...items(report.facts));
  byId("notes").append(...items(report.notes));
  if (!report.scopes) return; // The server has no recording yet.

  const { findings, history, memory, samples } = report;
  /** @type {Links} */
  const links = {};
  if (history) {
    const chart = new StepChart(history, findings);
    links.toMark = (index) => () => chart.goToMark(index);
  }
  if (report.ranks) {
    const map = new RankMap(report.ranks);
    links.toRank = (rank) => map.linkTo(rank);
  }
  if (memory?.devices.length) {
    const view = new MemoryView(memory);
    links.toMemory = (kind) => view.linkTo(kind);
  }
  if (samples.length) {
    const graph = new SampleGraph(samples, history?.phases ?? []);
    links.toLine = (location) => graph.linkTo(location);
  }
  if (report.scopes.length) links.toScope = showScopes(report);
  else byId("empty").hidden = false;
  showFindings(report, links);
  showLayers(report);
  showStages(report.stages, report.lines, links);
  startTooltips();
}

/**
 * Shows the views of scopes, and keeps them on the same scope.
 * @param {Report} report
 * @returns {Links["toScope"]}
 */
function showScopes(report) {
  ["scope-views", "flame", "scopes"].forEach(showSection);
  const tree = buildScopeTree(report.scopes, report.columns);
  const select = (scope) => views.forEach((view) => view.show(scope));
  const table = new ScopeTable(tree, report.whole_ns, select);
  const views = [new ScopeGraph(tree, select), table, new ScopeDetails(tree)];
  if (report.slowest?.calls.length) {
    new SlowestCalls(report.slowest, tree, (scope) => {
      select(scope);
      // In a narrow window, the details are far above the calls.
      byId("details").scrollIntoView({ block: "nearest" });
    });
  }
  select(d3.greatest(tree.root.children, (scope) => scope.total_ns ?? 0));

  return (path) => {
    const scope = findScope(tree, path);
    if (!scope) return null;
    return () => {
      table.unfilter(scope);
      select(scope);
      goTo(byId("table"));
    };
  };
}

const report = readReport();
showReport(report);
if (report.live) new LiveUpdates(report.live, Boolean(report.scopes));
