// Draws a tree as rows of frames, each under its parent and as wide as its time.

const FRAME_HEIGHT = 22;
const MIN_FRAME_WIDTH = 3;
const MIN_LABEL_WIDTH = 24;
const LEVELS_ABOVE = 10;
const LEVELS_BELOW = 20;

/**
 * A node weighs at least what its children do. They can exceed it if they overlap, or if it has
 * not ended.
 * @param {TreeNode[]} nodes Each after its parent.
 * @param {(node: TreeNode) => ?number} time
 * @returns {Map<TreeNode, number>} For the nodes and their parents.
 */
function weigh(nodes, time) {
  const weights = new Map();
  for (const node of [...nodes].reverse()) {
    const weight = Math.max(weights.get(node) ?? 0, time(node) ?? 0);
    weights.set(node, weight);
    if (node.parent) weights.set(node.parent, (weights.get(node.parent) ?? 0) + weight);
  }
  return weights;
}

/**
 * Numbers are left out, so that the layers of a model look alike.
 * @param {string} label
 * @returns {number} From 0 to 1.
 */
function shadeOf(label) {
  let hash = 0;
  for (const character of label.replace(/\d+/g, "")) {
    hash = Math.imul(hash ^ character.codePointAt(0), 0x9e3779b1);
  }
  return (hash >>> 0) / 2 ** 32;
}

/**
 * @param {HTMLElement} container
 * @param {Object} view
 * @param {TreeNode} view.focus Drawn from the left edge, under its nearest ancestors.
 * @param {Map<TreeNode, number>} view.weights
 * @param {number} view.span The weight that fills the width.
 * @param {(node: TreeNode) => ?number} [view.time] For the usual caption, a name and a time.
 * @param {(node: TreeNode) => string[]} view.describe
 * @param {(node: TreeNode) => void} view.onClick
 * @param {(node: TreeNode) => string[]} [view.caption] The texts on a frame, as far as they fit.
 * @param {number} [view.levels] How many to draw below the focus.
 * @param {{noun: string, advice: string}} [view.rest] The words for nodes that have no room.
 * @returns {Map<TreeNode, HTMLElement>} The frames that there was room for.
 */
function drawIcicle(container, view) {
  const { focus, weights, span, time, describe, onClick } = view;
  const {
    caption = (node) => [node.label, formatDuration(time(node))],
    levels = LEVELS_BELOW,
    rest = { noun: "scope", advice: "See the table" },
  } = view;
  const fullWidth = container.clientWidth;
  const widthOf = (node) => (span ? (fullWidth * weights.get(node)) / span : 0);
  const frames = new Map();
  const drawn = document.createDocumentFragment();
  let rowCount = 0;

  const place = (className, row, left, width, ...texts) => {
    const spans = width < MIN_LABEL_WIDTH ? [] : texts.map((text) => element("span", "", text));
    const frame = element("div", `frame ${className}`, ...spans);
    frame.style.top = `${row * FRAME_HEIGHT}px`;
    frame.style.left = `${left}px`;
    frame.style.width = `${Math.max(width - 1, 1)}px`;
    rowCount = Math.max(rowCount, row + 1);
    return drawn.appendChild(frame);
  };
  const placeNode = (node, className, row, left, width) => {
    const frame = place(className, row, left, width, ...caption(node));
    frame.style.setProperty("--shade", shadeOf(node.label).toFixed(2));
    frame.addEventListener("click", () => onClick(node));
    const lines = () => describe(node);
    frames.set(node, withTooltip(frame, lines));
  };
  const placeRest = (text, advice, row, left, width) =>
    withTooltip(place("rest", row, left, width, text), () => [text, advice]);

  const above = lineage(focus).slice(-LEVELS_ABOVE - 1, -1);
  above.forEach((node, row) => placeNode(node, "ancestor", row, 0, fullWidth));
  const pending = weights.get(focus) ? [[focus, above.length, 0]] : [];
  for (const [node, row, start] of pending) {
    placeNode(node, "", row, start, widthOf(node));
    const children = node.children.filter((child) => weights.get(child));
    if (children.length && row - above.length === levels) {
      const text = `deeper ${rest.noun}s`;
      placeRest(text, "Too deep to draw from here", row + 1, start, widthOf(node));
      continue;
    }
    let left = start;
    const narrow = [];
    for (const child of children) {
      if (widthOf(child) < MIN_FRAME_WIDTH) {
        narrow.push(child);
      } else {
        pending.push([child, row + 1, left]);
        left += widthOf(child);
      }
    }
    const width = narrow.reduce((sum, child) => sum + widthOf(child), 0);
    if (width >= 1) {
      const text = plural(narrow.length, `narrow ${rest.noun}`);
      placeRest(text, rest.advice, row + 1, left, width);
    }
  }
  container.replaceChildren(drawn);
  container.style.height = `${rowCount * FRAME_HEIGHT}px`;
  return frames;
}

/**
 * The arrow keys walk the tree, Enter zooms to the selected node, and Escape zooms out.
 * @param {HTMLElement} target
 * @param {Object} view
 * @param {() => TreeNode} view.selected
 * @param {(node: TreeNode) => void} view.select It is never given the root.
 * @param {(node: TreeNode) => void} view.zoom
 */
function onIcicleKeys(target, { selected, select, zoom }) {
  const move = (node) => node?.parent && select(node);
  const sibling = (offset) => {
    const siblings = selected().parent?.children ?? [];
    return siblings[siblings.indexOf(selected()) + offset];
  };
  onKeys(target, {
    ArrowUp: () => move(selected().parent),
    ArrowDown: () => move(selected().children[0]),
    ArrowLeft: () => move(sibling(-1)),
    ArrowRight: () => move(sibling(1)),
    Enter: () => zoom(selected()),
    Escape: () => zoom(lineage(selected())[0]),
  });
}
