// Step time by phase over the whole run, with the findings marked and resident memory below.

import d3 from "d3";
import {
  Columns,
  HEADROOM,
  PLOT,
  addBottomAxis,
  addLeftAxis,
  addLine,
  addRect,
  addText,
  createChart,
  wholeTicks,
} from "./chart.js";
import { byId, element, goTo, onSwitch, onWidthChange, showSection, swatch } from "./dom.js";
import { goToFinding } from "./findings.js";
import {
  formatBytes,
  formatCount,
  formatDuration,
  formatElapsed,
  formatPercent,
  formatRoundDuration,
  formatStep,
  plural,
  visible,
} from "./format.js";
import { timeIn } from "./report.js";
import { withTooltip } from "./tooltip.js";

const MEMORY_PLOT = { gap: 26, height: 44 };
const MIN_WINDOW_WIDTH = 4;
const MARK_PITCH = 24;

/** @param {StepWindow} each @returns {number} */
function meanStep(each) {
  return each.duration_ns / each.steps;
}

/**
 * Returns the longest time that can be drawn without flattening the usual steps. It leaves room for
 * a slowdown that lasts, and none for a first step or a stall that is many times the rest.
 * @param {StepWindow[]} windows
 * @returns {number}
 */
function usualCeiling(windows) {
  const ascending = d3.sort(windows, meanStep);
  const counts = d3.cumsum(ascending, ({ steps }) => steps);
  const quantile = (share) => meanStep(ascending[d3.bisectLeft(counts, share * counts.at(-1))]);
  const limit = Math.min(2 * quantile(0.9), 8 * quantile(0.5));
  const times = windows.flatMap((each) => [meanStep(each), each.max_step_ns]);
  return d3.max(times.filter((ns) => ns <= limit));
}

/**
 * Each window is as wide as its steps, plus a little, so that a window of one step can be seen.
 * @param {StepWindow[]} windows
 * @param {number} left
 * @param {number} right
 * @returns {Scale} It maps the index of a step to the step's middle.
 */
function stepScale(windows, left, right) {
  const extra = Math.min(MIN_WINDOW_WIDTH, (right - left) / windows.length / 2);
  const stepWidth = (right - left - extra * windows.length) / d3.sum(windows, (each) => each.steps);
  const ends = d3.cumsum(windows, ({ steps }) => extra + steps * stepWidth);
  const edges = [0, ...ends].map((offset) => left + offset);
  return d3.scaleLinear(windows.flatMap(stepExtent), d3.pairs(edges).flat()).clamp(true);
}

/** @param {StepWindow} each @returns {[number, number]} Its edges, in the step scale's domain. */
function stepExtent({ first_step: first, steps }) {
  return [first - 0.5, first + steps - 0.5];
}

export class StepChart {
  /** @param {StepHistory} history @param {Finding[]} findings */
  constructor({ title, phases, windows, numbering, onsets, shares }, findings) {
    this.shares = shares;
    this.phases = phases;
    this.windows = windows;
    this.findings = findings;
    this.numbering = numbering;
    this.onsets = onsets;
    this.slowest = d3.max(windows, (each) => each.max_step_ns);
    this.usualTop = HEADROOM * usualCeiling(windows) || 1;
    this.top = this.usualTop;
    this.peakBytes = d3.max(windows, (each) => each.rss_bytes) ?? 0;
    this.columns = new Columns(byId("chart"), byId("window"), (each) => this.describe(each));
    /** @type {Map<number, HTMLElement>} The marks, by the index of their finding. */
    this.marks = new Map();

    showSection("history");
    byId("history-title").textContent = visible(title);
    byId("height").hidden = this.slowest <= this.usualTop;
    this.showLegend();
    this.addMarks();
    this.listen();
    this.draw();
  }

  listen() {
    onWidthChange(byId("chart"), () => this.draw());
    onSwitch(byId("height"), (height) => {
      this.top = height === "usual" ? this.usualTop : this.slowest;
      this.draw();
    });
  }

  showLegend() {
    for (const phase of this.phases) {
      const ns = d3.sum(this.windows, (each) => timeIn(each.phases, phase));
      if (!ns) continue;
      const share = element("b", "", formatPercent(this.shares[phase]));
      const item = element("li", "", swatch(phase), ` ${visible(phase)} `, share);
      const lines = () => [visible(phase), `${formatElapsed(ns)} in all`];
      byId("legend").append(withTooltip(item, lines));
    }
    if (this.windows.some(({ steps }) => steps > 1)) {
      byId("legend").append(element("li", "hint", element("i", "swatch peak"), " slowest step"));
    }
    if (this.windows.some((each) => each.device_idle_ns)) {
      byId("legend").append(element("li", "hint", element("i", "swatch idle"), " GPU idle"));
    }
  }

  addMarks() {
    this.findings.forEach(({ step, text }, index) => {
      if (step === null) return;
      const heading = `Finding ${index + 1}, from step ${formatCount(step)}`;
      const mark = element("button", "number", `${index + 1}`);
      mark.setAttribute("aria-label", heading);
      mark.addEventListener("click", () => goToFinding(index));
      byId("marks").append(withTooltip(mark, () => [heading, visible(text)]));
      this.marks.set(index, mark);
    });
  }

  /** @param {number} index The index of a finding that has a step. */
  goToMark(index) {
    const holdsOnset = (each) => each.first_step <= this.onsets[index];
    this.columns.select(Math.max(this.windows.findLastIndex(holdsOnset), 0));
    byId("history").scrollIntoView({ block: "nearest" });
    goTo(this.marks.get(index));
  }

  draw() {
    const { windows } = this;
    const right = byId("chart").clientWidth - PLOT.right;
    const floor = PLOT.top + PLOT.height;
    const bottom = floor + (this.peakBytes ? MEMORY_PLOT.gap + MEMORY_PLOT.height : 0);
    const x = stepScale(windows, PLOT.left, right);
    const y = d3.scaleLinear([0, this.top], [floor, PLOT.top]).clamp(true);
    const yMemory = d3.scaleLinear([0, this.peakBytes], [bottom, bottom - MEMORY_PLOT.height]);

    const svg = createChart(byId("chart"), bottom);
    addLeftAxis(svg, y, x, wholeTicks(0, this.top, 5), formatRoundDuration);
    if (this.peakBytes) {
      addLeftAxis(svg, yMemory, x, yMemory.domain(), formatBytes);
      addText(svg, "label", "Resident memory", [right, yMemory(this.peakBytes) - 5], "end");
    }
    const last = windows.at(-1).first_step + windows.at(-1).steps - 1;
    const ticks = wholeTicks(windows[0].first_step, last, (right - PLOT.left) / 100);
    addBottomAxis(svg, x, bottom, ticks, (step) => formatStep(step, this.numbering), "Step");

    this.columns.draw(svg, "window", windows, (column, each) => {
      this.drawWindow(column, each, { x, y, yMemory });
    });
    for (const mark of this.placeMarks(x)) {
      addLine(svg, "onset", [mark.x, -mark.rise], [mark.x, bottom]);
    }

    const clipped = this.windows.filter((each) => each.max_step_ns > this.top).length;
    byId("clipped").hidden = !clipped;
    byId("clipped").textContent =
      `\u25b2 ${plural(clipped, "bar")} cut off at ${formatDuration(this.top)}. ` +
      `The slowest step took ${formatElapsed(this.slowest)}.`;
  }

  /**
   * A stack that is too tall is squeezed to fit, so that the phase that made it tall still shows.
   * @param {Selection} column
   * @param {StepWindow} each
   * @param {{x: Scale, y: Scale, yMemory: Scale}} scales
   */
  drawWindow(column, each, { x, y, yMemory }) {
    const [left, right] = stepExtent(each).map(x);
    const width = right - left - (right - left > 10 ? 1 : 0);
    const bar = (kind, low, high) => addRect(column, kind, [left, high], [width, low - high]);
    const inStack = d3.scaleLinear([0, each.duration_ns], [y(0), y(meanStep(each))]);

    if (each.steps > 1) bar("peak", y(0), y(each.max_step_ns));
    let below = 0;
    for (const phase of this.phases) {
      const ns = timeIn(each.phases, phase);
      if (ns) bar(null, inStack(below), inStack(below + ns)).attr("data-phase", phase);
      below += ns;
    }
    if (each.device_idle_ns) {
      bar("idle", inStack(each.device_idle_ns) + 1, inStack(each.device_idle_ns) - 1);
    }
    if (each.max_step_ns > this.top) {
      const triangle = `M${(left + right) / 2} ${PLOT.top - 9}l4 7h-8z`;
      column.append("path").attr("class", "cut").attr("d", triangle);
    }
    if (each.rss_bytes) bar("memory", yMemory(0), yMemory(each.rss_bytes));
    bar("target", yMemory.range()[0], PLOT.top);
  }

  /**
   * Each mark takes the lowest row in which it covers no other.
   * @param {Scale} xOf
   * @returns {{x: number, rise: number}[]} `rise` is the distance from the chart up to the mark.
   */
  placeMarks(xOf) {
    const places = [];
    for (const [index, mark] of this.marks) {
      const x = xOf(this.onsets[index]);
      const near = places.filter((other) => Math.abs(other.x - x) < MARK_PITCH);
      let rise = 0;
      while (near.some((other) => other.rise === rise)) rise += MARK_PITCH;
      mark.style.left = `${x}px`;
      mark.style.bottom = `${rise}px`;
      places.push({ x, rise });
    }
    const height = Math.max(0, ...places.map(({ rise }) => rise + MARK_PITCH));
    byId("marks").style.height = `${height}px`;
    return places;
  }

  /** @param {StepWindow} each @returns {string[]} */
  describe(each) {
    const { first_step: first, steps, duration_ns: duration, rss_bytes: bytes } = each;
    const at = `at ${formatElapsed(each.at_ns)}`;
    const mean = formatDuration(meanStep(each));
    const [from, to] = [first, first + steps - 1].map((x) => formatStep(x, this.numbering));
    const lines =
      steps === 1
        ? [`Step ${from}, ${at}`, `took ${mean}`]
        : [
            `Steps ${from} to ${to}, ${at}`,
            `mean ${mean}, slowest ${formatDuration(each.max_step_ns)}`,
          ];
    for (const phase of this.phases) {
      const ns = timeIn(each.phases, phase);
      if (!ns) continue;
      const share = formatPercent(ns / duration);
      lines.push(`${visible(phase)} ${formatDuration(ns / steps)} (${share})`);
    }
    if (each.device_idle_ns !== null) {
      const share = formatPercent(each.device_idle_ns / duration);
      lines.push(`GPU idle ${formatDuration(each.device_idle_ns / steps)} (${share})`);
    }
    if (bytes !== null) lines.push(`resident memory ${formatBytes(bytes)}`);
    return lines;
  }
}
