// Fills in the page, and keeps its views on the same scope.

/** @param {Report} report */
function showReport(report) {
  const items = (texts) => texts.map((text) => element("li", "", visible(text)));
  document.title = `${visible(report.title)} - recscope`;
  byId("title").textContent = visible(report.title);
  byId("facts").append(...items(report.facts));
  byId("notes").append(...items(report.notes));
  if (!report.scopes.length) {
    byId("empty").hidden = false;
    document.querySelector("nav").hidden = true;
    return;
  }
  document.querySelector("main").hidden = false;

  const tree = buildTree(report.scopes, report.columns);
  const select = (scope) => views.forEach((view) => view.show(scope));
  const table = new ScopeTable(tree, report.whole_ns, select);
  const views = [new FlameGraph(tree, select), table, new Details(tree)];
  if (report.slowest?.steps.length) {
    new SlowestSteps(report.slowest, tree, (scope) => {
      select(scope);
      // In a narrow window, the details are far above the steps.
      byId("details").scrollIntoView({ block: "nearest" });
    });
  }
  select(highest(tree.root.children, (scope) => scope.total_ns ?? 0));
  startTooltips();
}

showReport(JSON.parse(byId("report").textContent));
