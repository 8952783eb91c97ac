// The durations of one scope's calls, as a histogram over a logarithmic time axis.

const CHART = { height: 204, top: 60, floor: 182, left: 40, right: 14 };
// So that one slow call among a million can be seen.
const MIN_BAR = { width: 3, height: 5 };
const MARKERS = [
  ["p50", "p50_ns"],
  ["p90", "p90_ns"],
  ["p99", "p99_ns"],
  ["max", "max_ns"],
];

/**
 * Joins buckets that would be too thin to see. Each power of two is cut evenly, as the recorder
 * cuts it, because bars that held unequal numbers of buckets would look like a comb.
 * @param {[number, number, number][]} histogram
 * @param {number} octaveWidth The pixels from one duration to its double.
 * @returns {{low: number, high: number, count: number}[]}
 */
function joinBuckets(histogram, octaveWidth) {
  const cuts = 2 ** Math.floor(Math.log2(octaveWidth / MIN_BAR.width));
  const bars = new Map();
  for (const [low, high, count] of histogram) {
    const octave = Math.floor(Math.log2(low || 1));
    const key = Math.floor((octave + low / 2 ** octave) * cuts);
    const bar = bars.get(key) ?? { low, count: 0 };
    bars.set(key, { low: bar.low, high, count: bar.count + count });
  }
  return [...bars.values()];
}

/** @param {number} low @param {number} high @param {number} most @returns {number[]} */
function logTicks(low, high, most) {
  let ticks = [];
  for (const multiples of [[1, 1.5, 2, 3, 4, 5, 7], [1, 2, 5], [1, 3], [1]]) {
    ticks = [];
    for (let decade = 1; decade <= high; decade *= 10) {
      ticks.push(...multiples.map((m) => m * decade).filter((ns) => ns >= low && ns <= high));
    }
    if (ticks.length <= most) break;
  }
  const stride = Math.ceil(ticks.length / most);
  return ticks.filter((ns, index) => index % stride === 0 && Number.isInteger(ns));
}

/** @param {HTMLElement} container @param {Scope} scope */
function drawDistribution(container, scope) {
  const { histogram } = scope;
  if (!histogram.length) {
    const text = scope.count
      ? "The durations of its calls were not kept."
      : "No call of this scope ended, so it has no durations.";
    container.replaceChildren(element("p", "hint absent", text));
    return;
  }
  const { height, top, floor, left } = CHART;
  const width = container.clientWidth;
  const right = width - CHART.right;
  const low = Math.max(histogram[0][0], 1) / 1.5;
  const high = Math.max(histogram.at(-1)[1], scope.max_ns ?? 0, 1) * 1.5;
  const octaveWidth = (right - left) / Math.log2(high / low);
  const xOf = (ns) => left + octaveWidth * Math.log2(Math.max(ns, 1) / low);
  const bars = joinBuckets(histogram, octaveWidth);
  const tallest = highest(bars, (bar) => bar.count).count;
  const calls = bars.reduce((sum, bar) => sum + bar.count, 0);

  const label = `Durations of ${plural(calls, "call")}`;
  const chart = shape("svg", { width, height, role: "img", "aria-label": label });
  const text = (content, x, y, anchor, kind = "tick") =>
    chart.append(shape("text", { x, y, "text-anchor": anchor, class: kind }, content));
  const line = (x1, y1, x2, y2, kind) =>
    chart.append(shape("line", { x1, y1, x2, y2, class: kind }));

  const compact = new Intl.NumberFormat("en-US", { notation: "compact" });
  for (const [count, y] of [[tallest, top], [0, floor]]) {
    line(left, y, right, y, "grid");
    text(compact.format(count), left - 6, y + 4, "end");
  }
  text("calls", left - 6, (top + floor) / 2 + 4, "end");
  for (const ns of logTicks(low, high, Math.max(2, Math.floor((right - left) / 56)))) {
    line(xOf(ns), top, xOf(ns), floor + 4, "grid");
    text(formatRoundDuration(ns), xOf(ns), floor + 17, "middle");
  }

  // Each label has its own row, in the order that keeps it clear of the other markers' lines.
  const markers = MARKERS.filter(([, field]) => scope[field] !== null);
  const isLeftward = ([, field]) => xOf(scope[field]) > right - 84;
  const rows = [
    ...markers.filter((marker) => !isLeftward(marker)),
    ...markers.filter(isLeftward).reverse(),
  ];
  rows.forEach((marker, row) => {
    const [name, field] = marker;
    const [x, y] = [xOf(scope[field]), 11 + 13 * row];
    const [offset, anchor] = isLeftward(marker) ? [-4, "end"] : [4, "start"];
    line(x, y - 9, x, floor, `marker ${name}`);
    text(`${name} ${formatDuration(scope[field])}`, x + offset, y, anchor, `marker ${name}`);
  });

  for (const bar of bars) {
    const x = xOf(bar.low);
    const barWidth = Math.max(xOf(bar.high) - x - 0.5, MIN_BAR.width);
    const barHeight = Math.max(((floor - top) * bar.count) / tallest, MIN_BAR.height);
    const column = shape(
      "g",
      {},
      shape("rect", { class: "target", x, y: top, width: barWidth, height: floor - top }),
      shape("rect", { class: "bar", x, y: floor - barHeight, width: barWidth, height: barHeight }),
    );
    const lines = () => [
      `${plural(bar.count, "call")} (${formatPercent(bar.count / calls)})`,
      `${formatDuration(bar.low)} to ${formatDuration(bar.high)}`,
    ];
    chart.append(withTooltip(column, lines));
  }
  container.replaceChildren(chart, element("p", "hint caption", "Time per call, on a log scale"));
}
