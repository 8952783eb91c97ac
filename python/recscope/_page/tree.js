// The report, and its scopes as a tree. That can be thousands deep, so nothing recurses over it.

/**
 * Times are in nanoseconds, and null where they were not measured.
 * @typedef {Object} Report
 * @property {string} title
 * @property {string[]} facts Short, for the heading.
 * @property {string[]} notes Sentences.
 * @property {ScopeRow[]} scopes Each after its parent, in order of first call.
 * @property {?{is_kept: boolean, steps: Step[]}} slowest Kept steps are of the whole run.
 *
 * @typedef {Object} ScopeRow
 * @property {?number} parent An index into the scopes.
 * @property {string} name
 * @property {number} count 0 if it never ended, when its total and self are unknown.
 * @property {number} total_ns
 * @property {number} self_ns
 * @property {?number} min_ns
 * @property {?number} max_ns
 * @property {?number} p50_ns
 * @property {?number} p90_ns
 * @property {?number} p99_ns
 * @property {?number} backward_ns Spent elsewhere, so not part of the total.
 * @property {?number} gpu_ns
 * @property {?number} gpu_backward_ns
 * @property {{name: string, count: number, total_ns: number, is_backward: boolean}[]} kernels
 * @property {[number, number, number][]} histogram Low, high and count, ascending.
 *
 * @typedef {Object} Step
 * @property {number} scope
 * @property {string} name
 * @property {?string} args
 * @property {string} where
 * @property {number} at_ns Since the recording began.
 * @property {number} duration_ns
 * @property {number} typical_ns
 * @property {PartRow[]} parts The step, then each path that ran inside it, after its parent.
 *
 * @typedef {{scope: number, count: number, total_ns: number, typical_ns: number}} PartRow
 * @typedef {{label: string, parent: ?TreeNode, children: TreeNode[], depth: number}} TreeNode
 * @typedef {ScopeRow & TreeNode} Scope
 * @typedef {{root: TreeNode, scopes: Scope[], hasGpu: boolean}} Tree
 */

/** @param {ScopeRow[]} rows @returns {Tree} */
function buildTree(rows) {
  const root = { label: "all scopes", parent: null, children: [], depth: 0 };
  const scopes = [];
  for (const row of rows) {
    const parent = row.parent === null ? root : scopes[row.parent];
    const scope = {
      ...row,
      total_ns: row.count ? row.total_ns : null,
      self_ns: row.count ? row.self_ns : null,
      label: visible(row.name) || '""',
      parent,
      children: [],
      depth: parent.depth + 1,
    };
    parent.children.push(scope);
    scopes.push(scope);
  }
  const hasGpu = scopes.some((scope) => scope.gpu_ns !== null || scope.gpu_backward_ns !== null);
  return { root, scopes, hasGpu };
}

/** @param {TreeNode} node @returns {TreeNode[]} From the root down to the node. */
function lineage(node) {
  const nodes = [];
  for (let at = node; at; at = at.parent) nodes.push(at);
  return nodes.reverse();
}

/**
 * @param {TreeNode} node
 * @param {number} most How many of the innermost names to give.
 * @returns {string} The names from below the root down to the node.
 */
function formatPath(node, most = 8) {
  const names = [];
  let at = node;
  for (; at.parent && names.length < most; at = at.parent) names.unshift(at.label);
  if (at.parent) names.unshift("\u2026");
  return names.join(" \u203a ");
}

/** @template T @param {T[]} items @param {(item: T) => number} score @returns {T} */
function highest(items, score) {
  return items.reduce((best, item) => (score(item) > score(best) ? item : best));
}
