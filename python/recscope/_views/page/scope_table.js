// The table of scopes. Only the rows near the view exist as elements, so it copes with any number.

import d3 from "d3";
import {
  byId,
  clampIndex,
  element,
  listKeys,
  onKeys,
  onSwitch,
  onWidthChange,
  withAttributes,
} from "./dom.js";
import { formatCount, formatDuration, formatFigure, formatPercent, plural } from "./format.js";
import { withTooltip } from "./tooltip.js";
import { formatPath, lineage } from "./tree.js";

const ROW_HEIGHT = { inline: 26, stacked: 34 };
const COLUMN_WIDTH = { name: 180, figure: 74, text: 120, percent: 40 };
const ROWS_IN_VIEW = 18;
const MAX_INDENT = 10;

const NAME_COLUMN = {
  name: "label",
  title: "Scope",
  meaning: "The name given to the label",
  unit: "text",
};

export class ScopeTable {
  /**
   * @param {ScopeTree} tree
   * @param {Object<string, number>} wholes The time that is 100%, by a column's `whole`.
   * @param {(scope: Scope) => void} select
   */
  constructor(tree, wholes, select) {
    this.tree = tree;
    this.wholes = wholes;
    this.select = select;
    this.grid = byId("table");
    this.columns = [NAME_COLUMN, ...tree.columns.filter(({ shown }) => shown !== "in details")];
    const withBars = tree.columns.filter(({ whole }) => whole).map(({ name }) => name);
    this.largest = new Map(withBars.map((name) => [name, d3.max(tree.scopes, (s) => s[name])]));
    /** @type {?{field: string, sign: number}} */
    this.order = null;
    this.collapsed = new Set();
    this.isFlat = false;
    this.selected = null;

    byId("columns").append(...this.columns.map((column) => this.header(column)));
    this.fit();
    this.listen();
    this.filter();
  }

  /** Puts each percentage beside its figure if there is room, and under it if there is not. */
  fit() {
    const { name, figure, text, percent } = COLUMN_WIDTH;
    const widths = this.columns.slice(1).map(({ unit }) => (unit === "text" ? text : figure));
    const extras = this.columns.slice(1).map(({ whole }) => (this.wholes[whole] ? percent : 0));
    const needed = name + d3.sum(widths) + d3.sum(extras);
    const isStacked = extras.some(Boolean) && this.grid.offsetWidth < needed;
    const tracks = widths.map(
      (width, index) => `calc(clamp(${width}px, 6%, 104px) + ${isStacked ? 0 : extras[index]}px)`,
    );
    this.grid.style.setProperty("--figures-width", `${d3.sum(widths)}px`);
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
      const index = clampIndex(this.rows.indexOf(this.selected) + offset, this.rows.length);
      if (this.rows.length) this.select(this.rows[index]);
    };
    onKeys(this.grid, {
      ...listKeys("ArrowUp", "ArrowDown", move),
      PageUp: () => move(-ROWS_IN_VIEW),
      PageDown: () => move(ROWS_IN_VIEW),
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
    const cell = withAttributes(element("div", unit, button), { role: "columnheader" });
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
    const cell = element("div", column.unit, content);
    cell.classList.toggle("unmeasured", value === null);
    if (column.unit === "text" && value !== null) withTooltip(cell, () => [text]);
    if (this.wholes[column.whole]) {
      const percent = value === null ? "" : formatPercent(value / this.wholes[column.whole]);
      cell.append(element("span", "percent", percent));
    }
    if (value && this.largest.has(field)) {
      cell.classList.add("with-bar", field.includes("backward") ? "backward" : "forward");
      cell.style.setProperty("--share", value / this.largest.get(field));
    }
    return cell;
  }
}
