// A device's memory over time, and a flame graph of what held it on an occasion such as the peak.

const OCCASION_TITLES = {
  peak: "At the peak",
  failure: "At the failed allocation",
  end: "At the end",
};
// The kinds of finding that link here, each with the occasion that shows its cause.
const OCCASION_OF_FINDING = new Map([
  ["out_of_memory", "failure"],
  ["memory_growth", "end"],
]);
const ELAPSED_UNITS = [DURATION_UNITS[0], [60e9, "min"], ...DURATION_UNITS.slice(1), [1, "ns"]];
// A capacity of more than this many times the highest level would flatten the chart.
const MAX_CAPACITY_RATIO = 2;

class MemoryView {
  /** @param {Memory} memory */
  constructor({ title, devices }) {
    this.devices = devices;
    this.chart = new MemoryChart((occasion) => this.useOccasion(occasion));
    this.graph = new HolderGraph();

    showSection("memory");
    const names = devices.map(({ name }) => visible(name));
    byId("memory-title").textContent = visible(title) + (names.length > 1 ? "" : `, ${names[0]}`);
    byId("device").append(...names.map((name) => element("option", "", name)));
    byId("device").hidden = devices.length === 1;
    byId("device").addEventListener("change", ({ target }) => {
      this.useDevice(devices[target.selectedIndex]);
    });
    onSwitch(byId("occasions"), (index) => this.useOccasion(this.device.occasions[index]));
    this.useDevice(devices[0]);
  }

  /** @param {Device} device @param {Occasion} occasion */
  useDevice(device, occasion = device.occasions[0]) {
    this.device = device;
    byId("device").selectedIndex = this.devices.indexOf(device);
    const button = ({ kind }, value) =>
      withAttributes(element("button", "", OCCASION_TITLES[kind]), { value });
    byId("occasions").replaceChildren(...device.occasions.map(button));
    this.chart.useDevice(device);
    this.useOccasion(occasion);
  }

  /** @param {Occasion} occasion */
  useOccasion(occasion) {
    for (const button of byId("occasions").children) {
      button.setAttribute("aria-pressed", this.device.occasions[button.value] === occasion);
    }
    byId("occasion").textContent = visible(occasion.text);
    this.chart.useOccasion(occasion);
    this.graph.useHolders(occasion.holders);
  }

  /** @param {string} kind Of a finding. @returns {?(() => void)} */
  linkTo(kind) {
    if (!OCCASION_OF_FINDING.has(kind)) return null;
    const isCause = (occasion) => occasion.kind === OCCASION_OF_FINDING.get(kind);
    const device = this.devices.find((each) => each.occasions.some(isCause)) ?? this.devices[0];
    return () => {
      this.useDevice(device, device.occasions.find(isCause));
      byId("memory").scrollIntoView({ block: "nearest" });
      goTo(byId("occasions").querySelector('[aria-pressed="true"]'));
    };
  }
}

class MemoryChart {
  /** @param {(occasion: Occasion) => void} onMarkClick */
  constructor(onMarkClick) {
    this.onMarkClick = onMarkClick;
    onWidthChange(byId("levels"), () => this.draw());
    const move = (offset) => {
      const index = (this.selected ?? -1) + offset;
      this.select(Math.min(Math.max(index, 0), this.device.levels.length - 1));
    };
    onKeys(byId("levels"), {
      ArrowLeft: () => move(-1),
      ArrowRight: () => move(1),
      Home: () => move(-Infinity),
      End: () => move(Infinity),
    });
  }

  /** Works out the scale and fills in the legend. @param {Device} device */
  useDevice(device) {
    const { levels, occasions, capacity_bytes: capacity } = device;
    this.device = device;
    /** @type {?number} An index into the levels. */
    this.selected = null;
    const most = Math.max(...levels.flat(), ...occasions.map(({ bytes }) => bytes));
    this.showsCapacity = capacity > 0 && capacity <= MAX_CAPACITY_RATIO * most;
    this.top = Math.max(HEADROOM * most, this.showsCapacity ? capacity : 0) || 1;

    const key = (kind, text) => element("li", "", element("i", `swatch ${kind}`), ` ${text}`);
    const keys = [key("band", "live tensors, least to most")];
    if (levels.some(([, , reserved]) => reserved !== null)) {
      keys.push(key("reserved", "reserved by the allocator"));
    }
    if (capacity) {
      const text = `capacity ${formatBytes(capacity)}`;
      const offScale = element("li", "hint", `${text}, off the scale`);
      keys.push(this.showsCapacity ? key("capacity", text) : offScale);
    }
    byId("memory-legend").replaceChildren(...keys);
    byId("level").textContent = "Point at the chart, or use the arrow keys.";
    byId("memory-chart").hidden = !levels.length;
  }

  /** @param {Occasion} occasion */
  useOccasion(occasion) {
    this.occasion = occasion;
    this.draw();
  }

  /** @param {number} index Of a level. */
  select(index) {
    this.columns[this.selected]?.classList.remove("selected");
    this.selected = index;
    this.columns[index].classList.add("selected");
    byId("level").textContent = this.describe(index).join(" \u00b7 ");
  }

  /** @param {number} index Of a level. @returns {number} */
  startOf(index) {
    return this.device.at_ns + index * this.device.period_ns;
  }

  draw() {
    const { levels, occasions, capacity_bytes: capacity } = this.device;
    if (!levels.length) return;
    const width = byId("levels").clientWidth;
    const right = width - PLOT.right;
    const top = PLOT.top + 8;
    const floor = top + PLOT.height;
    const times = [this.startOf(0), this.startOf(levels.length), ...occasions.map((o) => o.at_ns)];
    const [first, last] = [Math.min(...times), Math.max(...times)];
    const xOf = (ns) => PLOT.left + ((right - PLOT.left) * (ns - first)) / (last - first || 1);
    const yOf = (bytes) => floor - (PLOT.height * bytes) / this.top;
    const chart = shape("svg", { width, height: floor + PLOT.axis, "aria-hidden": true });
    const text = (content, x, y, anchor, kind = "tick") =>
      chart.append(shape("text", { x, y, "text-anchor": anchor, class: kind }, content));
    const path = (d, kind) => chart.append(shape("path", { d, class: kind }));

    for (const [bytes, label] of unitTicks(0, this.top, 6, [...BYTE_UNITS, [1, "B"]])) {
      path(`M${PLOT.left - 3} ${yOf(bytes)}H${right}`, "grid");
      text(label, PLOT.left - 6, yOf(bytes) + 4, "end");
    }
    for (const [ns, label] of unitTicks(first, last, (right - PLOT.left) / 80, ELAPSED_UNITS)) {
      path(`M${xOf(ns)} ${floor}v4`, "grid");
      text(label, xOf(ns), floor + 16, xOf(ns) > width - 30 ? "end" : "middle");
    }
    text("Time since the recording began", (PLOT.left + right) / 2, floor + 32, "middle");

    let reservedLine = "";
    this.columns = levels.map(([least, most, reserved], index) => {
      const [x, end] = [index, index + 1].map((each) => xOf(this.startOf(each)));
      const rect = (kind, y, height) =>
        shape("rect", { class: kind, x, y, width: end - x, height });
      if (reserved !== null) {
        const isJoined = index > 0 && levels[index - 1][2] !== null;
        reservedLine += `${isJoined ? "L" : "M"}${x} ${yOf(reserved)}H${end}`;
      }
      const column = shape(
        "g",
        { class: "level" },
        rect("below", yOf(least), floor - yOf(least)),
        // A level that never moved still shows, as a line.
        rect("band", yOf(most), Math.max(yOf(least) - yOf(most), 1.5)),
        rect("target", top, PLOT.height),
      );
      column.addEventListener("click", () => this.select(index));
      return withTooltip(column, () => this.describe(index));
    });
    this.columns[this.selected]?.classList.add("selected");
    chart.append(...this.columns);
    if (reservedLine) path(reservedLine, "reserved");
    if (this.showsCapacity) path(`M${PLOT.left} ${yOf(capacity)}H${right}`, "capacity");

    // Occasions often fall together, so only the chosen one is named, and its mark is on top.
    const x = xOf(this.occasion.at_ns);
    path(`M${x} ${top - 4}V${floor}`, "moment");
    const anchor = x > width / 2 ? "end" : "start";
    text(OCCASION_TITLES[this.occasion.kind], x, top - 8, anchor, "marker");
    for (const each of [...occasions.filter((other) => other !== this.occasion), this.occasion]) {
      const kind = `mark ${each.kind} ${each === this.occasion ? "chosen" : ""}`;
      const mark = shape("circle", { class: kind, cx: xOf(each.at_ns), cy: yOf(each.bytes), r: 5 });
      mark.addEventListener("click", () => this.onMarkClick(each));
      chart.append(withTooltip(mark, () => [OCCASION_TITLES[each.kind], visible(each.text)]));
    }
    byId("levels").replaceChildren(chart);
  }

  /** @param {number} index Of a level. @returns {string[]} */
  describe(index) {
    const [least, most, reserved] = this.device.levels[index];
    const live = new Set([least, most].map(formatBytes));
    return [
      `At ${formatElapsed(this.startOf(index))}, for ${formatElapsed(this.device.period_ns)}`,
      `live tensors ${[...live].join(" to ")}`,
      ...(reserved === null ? [] : [`reserved ${formatBytes(reserved)}`]),
    ];
  }
}

class HolderGraph {
  constructor() {
    byId("reset-holders").addEventListener("click", () => this.zoom(this.root));
    onWidthChange(byId("holders"), () => this.zoom(this.focus));
    onIcicleKeys(byId("holders"), {
      selected: () => this.selected,
      select: (node) => this.show(node),
      zoom: (node) => this.zoom(node),
    });
  }

  /** @param {Holder[]} holders */
  useHolders(holders) {
    ({ root: this.root, weights: this.weights } = buildHolders(holders));
    const isEmpty = !this.weights.get(this.root);
    byId("no-holders").hidden = !isEmpty;
    byId("holder-view").hidden = isEmpty;
    this.zoom(this.root);
    this.show(this.root);
  }

  /** @param {HolderNode} focus */
  zoom(focus) {
    this.focus = focus;
    byId("reset-holders").disabled = !focus.parent;
    const container = byId("holders");
    this.drawn = drawIcicle(container, {
      focus,
      weights: this.weights,
      span: this.weights.get(focus),
      rest: { noun: "frame", advice: "Zoom in to see them" },
      caption: (node) => [node.label, formatBytes(this.weights.get(node))],
      describe: (node) => this.describe(node),
      onClick: (node) => {
        this.zoom(node);
        this.show(node);
      },
    });
    for (const [{ use, place }, drawn] of this.drawn) {
      drawn.dataset.use = use;
      drawn.classList.toggle("line", place.length > 0);
    }
    // Otherwise a zoom would move the rest of the page from under the pointer.
    if (!focus.parent) container.style.minHeight = container.style.height;
    this.drawn.get(this.selected)?.classList.add("selected");
  }

  /** Marks a frame, and zooms if that is needed to see it. @param {HolderNode} node */
  show(node) {
    this.drawn.get(this.selected)?.classList.remove("selected");
    this.selected = node;
    for (const focus of [this.root, node.parent, node]) {
      if (this.weights.get(node) && !this.drawn.has(node)) this.zoom(focus);
    }
    this.drawn.get(node)?.classList.add("selected");
    byId("held").textContent = this.describe(node).join(" \u00b7 ");
  }

  /** @param {HolderNode} node @returns {string[]} */
  describe(node) {
    const bytes = this.weights.get(node);
    const share = node.parent ? ` (${formatPercent(bytes / this.weights.get(this.root))})` : "";
    return [node.label, ...node.place, formatBytes(bytes) + share];
  }
}

/**
 * Puts the holders under their use, then their scopes, then their line.
 * @typedef {TreeNode & {use: string, place: string[]}} HolderNode Only a line has a `place`.
 * @param {Holder[]} holders
 * @returns {{root: HolderNode, weights: Map<HolderNode, number>}} Children are widest first.
 */
function buildHolders(holders) {
  const root = { label: "live tensors", parent: null, children: [], depth: 0, use: "", place: [] };
  const weights = new Map([[root, 0]]);
  const known = new Map([[root, new Map()]]);
  for (const { use, phase, path, location, function: name, bytes } of holders) {
    if (!bytes) continue;
    let node = root;
    const descend = (key, label, place = []) => {
      const siblings = known.get(node);
      if (!siblings.has(key)) {
        const child = { label, parent: node, children: [], depth: node.depth + 1, use, place };
        siblings.set(key, child);
        known.set(child, new Map());
        node.children.push(child);
      }
      node = siblings.get(key);
      weights.set(node, (weights.get(node) ?? 0) + bytes);
    };
    weights.set(root, weights.get(root) + bytes);
    const origin = phase === "other" ? "made elsewhere" : `made in ${phase}`;
    const group = use === "other" ? origin : use;
    descend(group, visible(group));
    for (const scope of path) descend(`scope ${scope}`, labelOf(scope));
    if (location === null) continue;
    const place = [visible(location), ...(name === null ? [] : [`in ${labelOf(name)}`])];
    descend(`line ${location}`, shortLocation(location), place);
  }
  for (const { children } of weights.keys()) {
    children.sort((a, b) => weights.get(b) - weights.get(a));
  }
  return { root, weights };
}

/**
 * @param {number} low
 * @param {number} high
 * @param {number} most
 * @param {[number, string][]} units Sizes and names, the largest first.
 * @returns {[number, string][]} Values that are round in one of the units, and their labels.
 */
function unitTicks(low, high, most, units) {
  const [size, unit] = units.find(([each]) => high - low >= 3 * each) ?? units.at(-1);
  const counts = stepTicks(low / size, high / size, most);
  return counts.map((count) => [count * size, count ? `${formatCount(count)} ${unit}` : "0"]);
}
