// The table of scopes. Only the rows in view exist as elements.

const ROW_HEIGHT = { inline: 26, stacked: 34 };
const COLUMN_WIDTH = { name: 180, figure: 74, percent: 40 };
const ROWS_IN_VIEW = 18;
const MAX_INDENT = 10;

const NAME_COLUMN = {
  name: "label",
  title: "Scope",
  meaning: "The name given to the label",
  unit: "text",
};

class ScopeTable {
  /**
   * @param {Tree} tree
   * @param {Object<string, number>} wholes
   * @param {(scope: Scope) => void} select
   */
  constructor(tree, wholes, select) {
    this.tree = tree;
    this.wholes = wholes;
    this.select = select;
    this.grid = byId("table");
    this.columns = [NAME_COLUMN, ...tree.columns.filter(({ shown }) => shown !== "in details")];
    const barred = tree.columns.filter(({ whole }) => whole).map(({ name }) => name);
    this.largest = new Map(
      barred.map((field) => [field, highest(tree.scopes, (s) => s[field] ?? 0)[field]]),
    );
    /** @type {?{field: string, sign: number}} */
    this.order = null;
    this.collapsed = new Set();
    this.isFlat = false;
    this.selected = null;

    this.grid.style.setProperty("--figures", this.columns.length - 1);
    byId("columns").append(...this.columns.map((column) => this.header(column)));
    this.fit();
    this.listen();
    this.filter();
  }

  /** Puts each percentage beside its figure if there is room, and under it if there is not. */
  fit() {
    const { name, figure, percent } = COLUMN_WIDTH;
    const extras = this.columns.slice(1).map(({ whole }) => (this.wholes[whole] ? percent : 0));
    const needed = extras.reduce((sum, extra) => sum + figure + extra, name);
    const isStacked = extras.some(Boolean) && this.grid.offsetWidth < needed;
    const tracks = extras.map(
      (extra) => `calc(clamp(${figure}px, 6%, 104px) + ${isStacked ? 0 : extra}px)`,
    );
    this.rowHeight = isStacked ? ROW_HEIGHT.stacked : ROW_HEIGHT.inline;
    this.grid.classList.toggle("stacked", isStacked);
    this.grid.style.setProperty("--tracks", tracks.join(" "));
    this.grid.style.setProperty("--row-height", `${this.rowHeight}px`);
    this.grid.style.maxHeight = `${(ROWS_IN_VIEW + 1.5) * this.rowHeight}px`;
  }

  listen() {
    onWidthChange(byId("scopes"), () => {
      this.fit();
      this.arrange();
    });
    this.grid.addEventListener("scroll", () => this.draw());
    byId("filter").addEventListener("input", () => this.filter());
    byId("expand").addEventListener("click", () => this.collapseOnly([]));
    byId("collapse").addEventListener("click", () => this.collapseOnly(this.tree.scopes));
    onSwitch(byId("shape"), (shape) => {
      this.isFlat = shape === "flat";
      byId("expand").disabled = byId("collapse").disabled = this.isFlat;
      this.grid.scrollTop = 0;
      this.arrange();
    });
    const move = (offset) => {
      const index = Math.max(0, this.rows.indexOf(this.selected) + offset);
      if (this.rows.length) this.select(this.rows[Math.min(index, this.rows.length - 1)]);
    };
    onKeys(this.grid, {
      ArrowUp: () => move(-1),
      ArrowDown: () => move(1),
      PageUp: () => move(-ROWS_IN_VIEW),
      PageDown: () => move(ROWS_IN_VIEW),
      Home: () => move(-Infinity),
      End: () => move(Infinity),
      ArrowLeft: () => {
        if (this.isExpanded(this.selected)) this.toggle(this.selected);
        else if (this.selected.depth > 1) this.select(this.selected.parent);
      },
      ArrowRight: () => {
        if (this.isExpanded(this.selected)) move(1);
        else if (this.isBranch(this.selected)) this.toggle(this.selected);
      },
    });
  }

  /** @param {Column} column @returns {HTMLElement} */
  header({ name: field, title, meaning, unit, whole }) {
    const ns = this.wholes[whole];
    const lines = [meaning, ...(ns ? [`100% is ${formatDuration(ns)}`] : []), "Click to sort"];
    const button = withTooltip(element("button", "", title), () => lines);
    const cell = withAttributes(element("div", "", button), { role: "columnheader" });
    button.addEventListener("click", () => {
      // The third click restores the order of first call.
      const first = unit === "text" ? 1 : -1;
      if (this.order?.field !== field) this.order = { field, sign: first };
      else this.order = this.order.sign === first ? { field, sign: -first } : null;
      for (const other of byId("columns").children) other.removeAttribute("aria-sort");
      if (this.order) {
        cell.setAttribute("aria-sort", this.order.sign > 0 ? "ascending" : "descending");
      }
      this.grid.scrollTop = 0;
      this.arrange();
    });
    return cell;
  }

  /** Finds the scopes that match, and keeps their ancestors to show where they are. */
  filter() {
    const { scopes } = this.tree;
    const query = byId("filter").value.trim().toLowerCase();
    this.matches = new Set(scopes.filter((scope) => scope.label.toLowerCase().includes(query)));
    this.branches = new Set();
    for (const scope of [...scopes].reverse()) {
      if (this.isKept(scope)) this.branches.add(scope.parent);
    }
    const share = query ? `${formatCount(this.matches.size)} of ` : "";
    byId("row-count").textContent = share + plural(scopes.length, "scope");
    this.grid.scrollTop = 0;
    this.collapseOnly([]);
  }

  /** Clears the filter, unless the scope matches it. @param {Scope} scope */
  unfilter(scope) {
    if (this.matches.has(scope)) return;
    byId("filter").value = "";
    this.filter();
  }

  /** @param {Scope} scope @returns {boolean} */
  isKept(scope) {
    return this.matches.has(scope) || this.branches.has(scope);
  }

  /** @param {Scope} scope @returns {boolean} */
  isBranch(scope) {
    return !this.isFlat && this.branches.has(scope);
  }

  /** @param {Scope} scope @returns {boolean} */
  isExpanded(scope) {
    return this.isBranch(scope) && !this.collapsed.has(scope);
  }

  /** @param {Scope} scope */
  toggle(scope) {
    if (!this.collapsed.delete(scope)) this.collapsed.add(scope);
    this.arrange();
  }

  /** @param {Scope[]} scopes */
  collapseOnly(scopes) {
    this.collapsed = new Set(scopes);
    this.arrange();
  }

  /** Works out the rows and their order. What was not measured sorts last, either way. */
  arrange() {
    const names = new Intl.Collator("en", { numeric: true });
    const compare = (left, right) => {
      if (!this.order) return 0;
      const { field, sign } = this.order;
      const [a, b] = [left[field], right[field]];
      if (a === null || b === null) return (a === null) - (b === null);
      return sign * (typeof a === "string" ? names.compare(a, b) : a - b);
    };
    const childrenOf = (node) => node.children.filter((child) => this.isKept(child)).sort(compare);
    const top = this.isFlat ? [...this.matches].sort(compare) : childrenOf(this.tree.root);
    const pending = top.reverse();
    this.rows = [];
    while (pending.length) {
      const scope = pending.pop();
      this.rows.push(scope);
      if (!this.isExpanded(scope)) continue;
      for (const child of childrenOf(scope).reverse()) pending.push(child);
    }
    this.grid.setAttribute("aria-rowcount", this.rows.length + 1);
    byId("rows").style.height = `${this.rows.length * this.rowHeight}px`;
    this.draw();
  }

  /** Marks a scope, and brings its row into view. @param {Scope} scope */
  show(scope) {
    this.selected = scope;
    const opened = lineage(scope.parent).filter((node) => this.collapsed.delete(node));
    if (opened.length) this.arrange();
    const top = this.rows.indexOf(scope) * this.rowHeight;
    if (top >= 0) {
      const room = this.grid.clientHeight - byId("columns").offsetHeight - this.rowHeight;
      this.grid.scrollTop = Math.min(top, Math.max(this.grid.scrollTop, top - room));
    }
    this.draw();
  }

  draw() {
    const first = Math.max(0, Math.floor(this.grid.scrollTop / this.rowHeight) - ROWS_IN_VIEW);
    const nearby = this.rows.slice(first, first + 3 * ROWS_IN_VIEW);
    byId("rows").replaceChildren(...nearby.map((scope, offset) => this.row(scope, first + offset)));
    if (byId("selected-row")) this.grid.setAttribute("aria-activedescendant", "selected-row");
    else this.grid.removeAttribute("aria-activedescendant");
  }

  /** @param {Scope} scope @param {number} index @returns {HTMLElement} */
  row(scope, index) {
    const figures = this.columns.slice(1).map((column) => this.figureCell(scope, column));
    const row = element("div", "", this.nameCell(scope), ...figures);
    for (const cell of row.children) cell.setAttribute("role", "gridcell");
    row.classList.toggle("context", !this.matches.has(scope));
    row.style.top = `${index * this.rowHeight}px`;
    if (scope === this.selected) row.id = "selected-row";
    if (this.isBranch(scope)) row.setAttribute("aria-expanded", this.isExpanded(scope));
    row.addEventListener("click", (event) => {
      if (event.target.matches(".twisty") && this.isBranch(scope)) this.toggle(scope);
      else this.select(scope);
    });
    return withAttributes(row, {
      role: "row",
      "aria-rowindex": index + 2,
      "aria-level": this.isFlat ? 1 : scope.depth,
      "aria-selected": scope === this.selected,
    });
  }

  /** @param {Scope} scope @returns {HTMLElement} */
  nameCell(scope) {
    const cell = element("div", "", element("span", "twisty"), element("bdi", "name", scope.label));
    if (this.isFlat) {
      const place = scope.depth > 1 ? `in ${formatPath(scope.parent, 2)}` : "";
      cell.append(element("span", "hint", place));
    } else {
      cell.style.setProperty("--indent", Math.min(scope.depth - 1, MAX_INDENT));
      if (scope.depth - 1 > MAX_INDENT) {
        cell.append(element("span", "hint", `level ${formatCount(scope.depth)}`));
      }
    }
    return withTooltip(cell, () => [scope.label, formatPath(scope.parent)]);
  }

  /** @param {Scope} scope @param {Column} column @returns {HTMLElement} */
  figureCell(scope, column) {
    const field = column.name;
    const value = scope[field];
    const text = formatFigure(value, column);
    const content = column.unit === "text" ? element("bdi", "name", text) : text;
    const cell = element("div", value === null ? "unmeasured" : "", content);
    if (column.unit === "text" && value !== null) withTooltip(cell, () => [text]);
    if (this.wholes[column.whole]) {
      const percent = value === null ? "" : formatPercent(value / this.wholes[column.whole]);
      cell.append(element("span", "percent", percent));
    }
    if (value && this.largest.has(field)) {
      cell.classList.add("barred", field.includes("backward") ? "backward" : "forward");
      cell.style.setProperty("--share", value / this.largest.get(field));
    }
    return cell;
  }
}
