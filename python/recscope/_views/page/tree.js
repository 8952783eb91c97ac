// The trees that flame graphs draw. They can be thousands deep, so nothing recurses over them.

import d3 from "d3";

/**
 * @typedef {{label: string, parent: ?TreeNode, children: TreeNode[], depth: number}} TreeNode
 * @typedef {TreeNode & {self: number}} MergedNode `self` is its weight without its children's.
 */

/** @template T @param {?TreeNode} parent @param {T} fields @returns {TreeNode & T} */
export function addNode(parent, fields) {
  const node = { ...fields, parent, children: [], depth: parent ? parent.depth + 1 : 0 };
  parent?.children.push(node);
  return node;
}

/** Builds a tree from paths, and merges the siblings that have the same key. */
export class MergingTree {
  /** @param {{label: string}} fields The root's fields. */
  constructor(fields) {
    this.root = addNode(null, { ...fields, self: 0 });
    /** @type {Map<MergedNode, Map<string, MergedNode>>} Each node comes after its parent. */
    this.childrenByKey = new Map([[this.root, new Map()]]);
  }

  /**
   * @param {MergedNode} parent
   * @param {string} key
   * @param {{label: string}} fields The child's fields, if the parent has none with this key yet.
   * @returns {MergedNode}
   */
  childOf(parent, key, fields) {
    const children = this.childrenByKey.get(parent);
    if (!children.has(key)) {
      children.set(key, addNode(parent, { ...fields, self: 0 }));
      this.childrenByKey.set(children.get(key), new Map());
    }
    return children.get(key);
  }

  /**
   * Drops the children that weigh nothing, and puts the heaviest first.
   * @returns {Map<MergedNode, number>} The weight of each node, with its children's.
   */
  finish() {
    const weights = new Map();
    const weightOf = (node) => weights.get(node);
    for (const node of [...this.childrenByKey.keys()].reverse()) {
      node.children = node.children.filter(weightOf).sort((a, b) => weightOf(b) - weightOf(a));
      weights.set(node, node.self + d3.sum(node.children, weightOf));
    }
    return weights;
  }
}

/**
 * Weighs nodes whose times include their children's. A node weighs at least what its children do,
 * since they can exceed it if they overlap or if it has not ended.
 * @param {TreeNode[]} nodes Each after its parent.
 * @param {(node: TreeNode) => ?number} time
 * @returns {Map<TreeNode, number>} The weights of the nodes and of their parents.
 */
export function weigh(nodes, time) {
  const weights = new Map();
  for (const node of [...nodes].reverse()) {
    const weight = Math.max(weights.get(node) ?? 0, time(node) ?? 0);
    weights.set(node, weight);
    if (node.parent) weights.set(node.parent, (weights.get(node.parent) ?? 0) + weight);
  }
  return weights;
}

/** @param {TreeNode} node @returns {TreeNode[]} The nodes from the root down to this one. */
export function lineage(node) {
  const nodes = [];
  for (let at = node; at; at = at.parent) nodes.push(at);
  return nodes.reverse();
}

/**
 * @param {TreeNode} node
 * @param {number} most How many of the innermost names to give.
 * @returns {string} The names from below the root down to the node.
 */
export function formatPath(node, most = 8) {
  const names = [];
  let at = node;
  for (; at.parent && names.length < most; at = at.parent) names.unshift(at.label);
  if (at.parent) names.unshift("\u2026");
  return names.join(" \u203a ");
}
