// The flame graph of the live tensors that held a device's memory.

import { byId } from "./dom.js";
import { FlameGraph } from "./flame_graph.js";
import { formatBytes, formatPercent, labelOf, shortLocation, visible } from "./format.js";
import { MergingTree } from "./tree.js";

/** @typedef {MergedNode & {use: string, place: string[]}} HolderNode Only a line has a `place`. */

/**
 * Puts the holders under their use, then their scopes, then their line.
 * @param {Holder[]} holders
 * @returns {{root: HolderNode, weights: Map<HolderNode, number>}}
 */
function buildHolders(holders) {
  const tree = new MergingTree({ label: "live tensors", use: "", place: [] });
  for (const { use, phase, path, location, function: name, bytes } of holders) {
    const origin = phase === "other" ? "made elsewhere" : `made in ${phase}`;
    const group = use === "other" ? origin : use;
    let node = tree.childOf(tree.root, group, { label: visible(group), use, place: [] });
    for (const scope of path) {
      node = tree.childOf(node, `scope ${scope}`, { label: labelOf(scope), use, place: [] });
    }
    if (location !== null) {
      const place = [visible(location), ...(name === null ? [] : [`in ${labelOf(name)}`])];
      node = tree.childOf(node, `line ${location}`, { label: shortLocation(location), use, place });
    }
    node.self += bytes;
  }
  return { root: tree.root, weights: tree.finish() };
}

export class HolderGraph {
  constructor() {
    this.graph = new FlameGraph({
      view: byId("holders"),
      resetButton: byId("reset-holders"),
      readout: byId("held"),
      describe: (node) => this.describe(node),
      decorate: ({ use, place }, frame) => {
        frame.dataset.use = use;
        frame.classList.toggle("line", place.length > 0);
      },
    });
  }

  /** @param {Holder[]} holders */
  useHolders(holders) {
    const { root, weights } = (this.tree = buildHolders(holders));
    byId("no-holders").hidden = weights.get(root) > 0;
    byId("holder-view").hidden = !weights.get(root);
    const caption = (node) => [node.label, formatBytes(weights.get(node))];
    this.graph.load(root, [{ container: byId("holders"), weights, caption }]);
    this.graph.show(root);
  }

  /** @param {HolderNode} node @returns {string[]} */
  describe(node) {
    const { root, weights } = this.tree;
    const bytes = weights.get(node);
    const share = node === root ? "" : ` (${formatPercent(bytes / weights.get(root))})`;
    return [node.label, ...node.place, formatBytes(bytes) + share];
  }
}
