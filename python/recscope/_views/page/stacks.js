// A process's samples as a tree of frames, for one phase or all, with or without library detail.

/**
 * @typedef {Object} FrameFigures
 * @property {string} location
 * @property {boolean} isLibrary
 * @property {number} own The time in which it was the innermost frame.
 * @property {number} total
 * @property {Map<FrameRow, number>} rows Those that it stands for, with the own time of each.
 * @typedef {TreeNode & FrameFigures} Frame
 * @typedef {{root: Frame, frames: Frame[], frameOf: Map<FrameRow, Frame>}} Stacks
 */

/** @param {FrameRow} row @param {?string} phase @returns {number} In all phases for null. */
function ownTime({ ns = {} }, phase) {
  return phase === null ? Object.values(ns).reduce((a, b) => a + b, 0) : timeIn(ns, phase);
}

/**
 * Folding makes one frame of a call into a library and all the library frames below it. A line of
 * the user's that the library reached by several routes then becomes one frame too.
 * @param {Samples} samples
 * @param {?string} phase
 * @param {boolean} isFolded
 * @returns {Stacks} The root is the first of the frames, and children are widest first.
 */
function buildStacks({ title, frames: rows }, phase, isFolded) {
  const frames = [];
  const known = new Map();
  const add = (parent, name, location, isLibrary) => {
    const frame = {
      label: labelOf(name),
      parent,
      children: [],
      depth: parent ? parent.depth + 1 : 0,
      location,
      isLibrary,
      own: 0,
      total: 0,
      rows: new Map(),
    };
    frames.push(frame);
    known.set(frame, new Map());
    return frame;
  };
  const childOf = (parent, row) => {
    if (isFolded && row.is_library && parent.isLibrary) return parent;
    const siblings = known.get(parent);
    const key = JSON.stringify([row.function, row.location]);
    if (!siblings.has(key)) {
      siblings.set(key, add(parent, row.function, row.location, row.is_library));
    }
    return siblings.get(key);
  };

  const root = add(null, title, "", false);
  const frameOf = new Map();
  for (const row of rows) {
    const frame = childOf(row.parent === null ? root : frameOf.get(rows[row.parent]), row);
    const ns = ownTime(row, phase);
    frame.own += ns;
    frame.rows.set(row, ns);
    frameOf.set(row, frame);
  }
  for (const frame of [...frames].reverse()) {
    frame.total += frame.own;
    frame.children.reverse().sort((a, b) => b.total - a.total);
    if (!frame.parent || !frame.total) continue;
    frame.parent.total += frame.total;
    frame.parent.children.push(frame);
  }
  return { root, frames, frameOf };
}

/** @param {Frame} frame @returns {[string, number][]} Lines and own times, the most first. */
function busiestLines(frame) {
  const times = new Map();
  for (const [row, ns] of frame.rows) {
    const line = `${labelOf(row.function)} (${shortLocation(row.location)})`;
    if (ns) times.set(line, (times.get(line) ?? 0) + ns);
  }
  return [...times].sort((a, b) => b[1] - a[1]);
}

/** @param {string} location @returns {string} Without the file's directory. */
function shortLocation(location) {
  return visible(location.slice(location.lastIndexOf("/") + 1));
}
