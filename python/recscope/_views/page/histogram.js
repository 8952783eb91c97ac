// The durations of one scope's calls, as a histogram over a logarithmic time axis.

import d3 from "d3";
import { addBottomAxis, addLeftAxis, addLine, addRect, addText, createChart } from "./chart.js";
import { element } from "./dom.js";
import { formatDuration, formatPercent, formatRoundDuration, plural } from "./format.js";
import { withTooltip } from "./tooltip.js";

const CHART = { top: 60, floor: 182, left: 40, right: 14 };
// A bar has at least this size, so that one slow call among a million can be seen.
const MIN_BAR = { width: 3, height: 5 };
const PERCENTILES = ["p50", "p90", "p99", "max"];
const LABEL_WIDTH = 84;

/**
 * Joins buckets that would be too thin to see. Each power of two is cut evenly, as the recorder
 * cuts it, because bars that held unequal numbers of buckets would look like a comb.
 * @param {[number, number, number][]} histogram
 * @param {number} octaveWidth The pixels from one duration to its double.
 * @returns {{low: number, high: number, count: number}[]}
 */
function joinBuckets(histogram, octaveWidth) {
  const cuts = 2 ** Math.floor(Math.log2(octaveWidth / MIN_BAR.width));
  const barOf = ([low]) => {
    const octave = Math.floor(Math.log2(low || 1));
    return Math.floor((octave + low / 2 ** octave) * cuts);
  };
  return d3.groups(histogram, barOf).map(([, buckets]) => ({
    low: buckets[0][0],
    high: buckets.at(-1)[1],
    count: d3.sum(buckets, ([, , count]) => count),
  }));
}

/**
 * Each label has its own row, in the order that keeps it clear of the other markers' lines.
 * @param {Selection} svg
 * @param {Scope} scope
 * @param {Scale} x
 */
function addPercentiles(svg, scope, x) {
  const markers = PERCENTILES.map((name) => ({ name, ns: scope[`${name}_ns`] })).filter(
    ({ ns }) => ns !== null,
  );
  const isLeftward = ({ ns }) => x(ns) > x.range()[1] - LABEL_WIDTH;
  const rows = [
    ...markers.filter((marker) => !isLeftward(marker)),
    ...markers.filter(isLeftward).reverse(),
  ];
  rows.forEach((marker, row) => {
    const { name, ns } = marker;
    const y = 11 + 13 * row;
    const [offset, anchor] = isLeftward(marker) ? [-4, "end"] : [4, "start"];
    addLine(svg, `marker ${name}`, [x(ns), y - 9], [x(ns), CHART.floor]);
    addText(svg, `marker ${name}`, `${name} ${formatDuration(ns)}`, [x(ns) + offset, y], anchor);
  });
}

/** @param {HTMLElement} container @param {Scope} scope */
export function drawHistogram(container, scope) {
  const { histogram } = scope;
  if (!histogram.length) {
    const text = scope.count
      ? "The durations of its calls were not kept."
      : "No call of this scope ended, so it has no durations.";
    container.replaceChildren(element("p", "hint absent", text));
    return;
  }
  const { top, floor, left } = CHART;
  const right = container.clientWidth - CHART.right;
  const low = Math.max(histogram[0][0], 1) / 1.5;
  const high = Math.max(histogram.at(-1)[1], scope.max_ns ?? 0, 1) * 1.5;
  const x = d3.scaleLog([low, high], [left, right]).clamp(true);
  const bars = joinBuckets(histogram, (right - left) / Math.log2(high / low));
  const y = d3.scaleLinear([0, d3.max(bars, (bar) => bar.count)], [floor, top]);
  const calls = d3.sum(bars, (bar) => bar.count);

  const svg = createChart(container, floor).attr("aria-hidden", null).attr("role", "img");
  svg.attr("aria-label", `Durations of ${plural(calls, "call")}`);
  addLeftAxis(svg, y, x, y.domain(), d3.format(".3~s"));
  addText(svg, "label", "calls", [left - 6, (top + floor) / 2 + 4], "end");
  // The scale's format gives an empty label to the ticks that would crowd the others.
  const label = x.tickFormat((right - left) / 100, formatRoundDuration);
  const ticks = x.ticks(Math.max((right - left) / 60, 3)).filter((ns) => ns >= 1 && label(ns));
  addBottomAxis(svg, x, floor, ticks, label, "Time per call, on a log scale");
  addPercentiles(svg, scope, x);

  for (const bar of bars) {
    const width = Math.max(x(bar.high) - x(bar.low) - 0.5, MIN_BAR.width);
    const height = Math.max(floor - y(bar.count), MIN_BAR.height);
    const column = svg.append("g");
    addRect(column, "target", [x(bar.low), top], [width, floor - top]);
    addRect(column, "bar", [x(bar.low), floor - height], [width, height]);
    withTooltip(column.node(), () => [
      `${plural(bar.count, "call")} (${formatPercent(bar.count / calls)})`,
      `${formatDuration(bar.low)} to ${formatDuration(bar.high)}`,
    ]);
  }
}
