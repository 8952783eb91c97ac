// The scales of the chart of step time.

const MIN_WINDOW_WIDTH = 4;

/**
 * @param {number} high
 * @param {number} most
 * @returns {number[]} Round whole numbers from 0 up to `high`, at most `most` intervals of them.
 */
function roundTicks(high, most) {
  const least = Math.max(high / Math.max(most, 1), 1);
  const decade = 10 ** Math.floor(Math.log10(least));
  const stride = [1, 2, 5, 10].find((multiple) => multiple * decade >= least) * decade;
  return Array.from({ length: Math.floor(high / stride) + 1 }, (_, index) => index * stride);
}

/** @param {number} index @param {Numbering} [numbering] @returns {string} */
function formatStep(index, numbering = []) {
  const [first, number] = numbering.findLast(([from]) => from <= index) ?? [0, 0];
  return formatCount(index - first + number);
}

/** @param {StepWindow} each @returns {number} */
function meanStep(each) {
  return each.duration_ns / each.steps;
}

/** @param {StepWindow[]} windows @returns {number} */
function countSteps(windows) {
  return windows.reduce((sum, { steps }) => sum + steps, 0);
}

/**
 * The longest time that can be drawn without flattening the usual steps. It leaves room for a
 * slowdown that lasts, and none for a first step or a stall that is many times the rest.
 * @param {StepWindow[]} windows
 * @returns {number}
 */
function usualCeiling(windows) {
  const ascending = [...windows].sort((a, b) => meanStep(a) - meanStep(b));
  const quantile = (fraction) => {
    let remaining = fraction * countSteps(windows);
    return meanStep(ascending.find(({ steps }) => (remaining -= steps) <= 0));
  };
  const limit = Math.min(2 * quantile(0.9), 8 * quantile(0.5));
  const times = windows.flatMap((each) => [meanStep(each), each.max_step_ns]);
  return Math.max(...times.filter((ns) => ns <= limit));
}

/**
 * Each window is as wide as its steps, plus a little, so that one of a single step can be seen.
 * @param {StepWindow[]} windows
 * @param {number} left
 * @param {number} right
 * @returns {{edges: number[], xOf: (step: number) => number}} `edges` has one more than `windows`,
 *   and `xOf` gives the middle of a step.
 */
function stepAxis(windows, left, right) {
  const least = Math.min(MIN_WINDOW_WIDTH, (right - left) / windows.length / 2);
  const stepWidth = (right - left - least * windows.length) / countSteps(windows);
  const edges = [left];
  for (const { steps } of windows) edges.push(edges.at(-1) + least + steps * stepWidth);
  const xOf = (step) => {
    const index = windowOf(windows, step);
    const { first_step: first, steps } = windows[index];
    const fraction = Math.min(Math.max((step + 0.5 - first) / steps, 0), 1);
    return edges[index] + fraction * (edges[index + 1] - edges[index]);
  };
  return { edges, xOf };
}

/** @param {StepWindow[]} windows @param {number} step @returns {number} The nearest one's index. */
function windowOf(windows, step) {
  const index = windows.findLastIndex((each) => each.first_step <= step);
  return Math.max(index, 0);
}

/** @param {number} first @param {number} last @param {number} most @returns {number[]} */
function stepTicks(first, last, most) {
  const offsets = roundTicks(last - first, most);
  const stride = offsets[1] ?? 1;
  const start = Math.ceil(first / stride) * stride;
  return offsets.map((offset) => start + offset).filter((step) => step <= last);
}
