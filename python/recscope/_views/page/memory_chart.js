// A device's memory over time, with a mark for each occasion on which its holders are known.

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
import { byId, element, onWidthChange } from "./dom.js";
import {
  BYTE_UNITS,
  DURATION_UNITS,
  formatBytes,
  formatCount,
  formatElapsed,
  visible,
} from "./format.js";
import { withTooltip } from "./tooltip.js";

export const OCCASION_TITLES = {
  peak: "At the peak",
  failure: "At the failed allocation",
  end: "At the end",
};
const ELAPSED_UNITS = [DURATION_UNITS[0], [60e9, "min"], ...DURATION_UNITS.slice(1), [1, "ns"]];
// A capacity of more than this many times the highest level would flatten the chart.
const MAX_CAPACITY_RATIO = 2;

/**
 * @param {Scale} scale
 * @param {number} count About how many ticks to make.
 * @param {[number, string][]} units Sizes and names, the largest first.
 * @returns {[number[], (value: number) => string]} Ticks that are round in a unit, and a format.
 */
function ticksInUnit(scale, count, units) {
  const [low, high] = scale.domain();
  const [size, unit] = units.find(([each]) => high - low >= 3 * each) ?? units.at(-1);
  const ticks = wholeTicks(low / size, high / size, count).map((tick) => tick * size);
  return [ticks, (value) => (value ? `${formatCount(value / size)} ${unit}` : "0")];
}

export class MemoryChart {
  /** @param {(occasion: MemoryOccasion) => void} onMarkClick */
  constructor(onMarkClick) {
    this.onMarkClick = onMarkClick;
    const describe = (level, index) => this.describe(level, index);
    this.columns = new Columns(byId("levels"), byId("level"), describe);
    onWidthChange(byId("levels"), () => this.draw());
  }

  /** Works out the top of the scale and fills in the legend. @param {Device} device */
  useDevice(device) {
    const { levels, occasions, capacity_bytes: capacity } = device;
    this.device = device;
    this.columns.selected = null;
    const most = d3.max([...levels.flat(), ...occasions.map(({ bytes }) => bytes)]);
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

  /** @param {MemoryOccasion} occasion */
  useOccasion(occasion) {
    this.occasion = occasion;
    this.draw();
  }

  /** @param {number} index The index of a level. @returns {number} */
  startOf(index) {
    return this.device.at_ns + index * this.device.period_ns;
  }

  draw() {
    const { levels, occasions, capacity_bytes: capacity } = this.device;
    if (!levels.length) return;
    const right = byId("levels").clientWidth - PLOT.right;
    const top = PLOT.top + 8;
    const floor = top + PLOT.height;
    const times = [this.startOf(0), this.startOf(levels.length), ...occasions.map((o) => o.at_ns)];
    const x = d3.scaleLinear(d3.extent(times), [PLOT.left, right]);
    const y = d3.scaleLinear([0, this.top], [floor, top]);

    const svg = createChart(byId("levels"), floor);
    addLeftAxis(svg, y, x, ...ticksInUnit(y, 5, [...BYTE_UNITS, [1, "B"]]));
    const timeTicks = ticksInUnit(x, (right - PLOT.left) / 100, ELAPSED_UNITS);
    addBottomAxis(svg, x, floor, ...timeTicks, "Time since the recording began");

    let reservedLine = "";
    this.columns.draw(svg, "level", levels, (column, [least, most, reserved], index) => {
      const [start, end] = [index, index + 1].map((each) => x(this.startOf(each)));
      const bar = (kind, at, height) => addRect(column, kind, [start, at], [end - start, height]);
      bar("below", y(least), floor - y(least));
      // A level that never moved still shows, as a line.
      bar("band", y(most), Math.max(y(least) - y(most), 1.5));
      bar("target", top, PLOT.height);
      if (reserved === null) return;
      const isJoined = index > 0 && levels[index - 1][2] !== null;
      reservedLine += `${isJoined ? "L" : "M"}${start} ${y(reserved)}H${end}`;
    });
    if (reservedLine) svg.append("path").attr("class", "reserved").attr("d", reservedLine);
    if (this.showsCapacity) addLine(svg, "capacity", ...x.range().map((at) => [at, y(capacity)]));
    this.drawOccasions(svg, x, y);
  }

  /**
   * Occasions often fall together, so only the chosen one is named, and its mark is on top.
   * @param {Selection} svg
   * @param {Scale} x
   * @param {Scale} y
   */
  drawOccasions(svg, x, y) {
    const [floor, top] = y.range();
    const at = x(this.occasion.at_ns);
    const anchor = at > d3.mean(x.range()) ? "end" : "start";
    addLine(svg, "moment", [at, top - 4], [at, floor]);
    addText(svg, "marker", OCCASION_TITLES[this.occasion.kind], [at, top - 8], anchor);
    svg
      .selectAll("circle")
      .data(d3.sort(this.device.occasions, (each) => each === this.occasion))
      .join("circle")
      .attr("class", (each) => `mark ${each.kind}`)
      .classed("chosen", (each) => each === this.occasion)
      .attr("cx", (each) => x(each.at_ns))
      .attr("cy", (each) => y(each.bytes))
      .attr("r", 5)
      .on("click", this.onMarkClick)
      .each((each, index, marks) => {
        withTooltip(marks[index], () => [OCCASION_TITLES[each.kind], visible(each.text)]);
      });
  }

  /** @param {[number, number, ?number]} level @param {number} index @returns {string[]} */
  describe([least, most, reserved], index) {
    const live = new Set([least, most].map(formatBytes));
    return [
      `At ${formatElapsed(this.startOf(index))}, for ${formatElapsed(this.device.period_ns)}`,
      `live tensors ${[...live].join(" to ")}`,
      ...(reserved === null ? [] : [`reserved ${formatBytes(reserved)}`]),
    ];
  }
}
