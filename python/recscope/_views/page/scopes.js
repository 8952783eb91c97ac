// Builds the tree of a report's scopes.

import { labelOf } from "./format.js";
import { addNode } from "./tree.js";

/**
 * @typedef {ScopeRow & TreeNode} Scope
 * @typedef {{root: TreeNode, scopes: Scope[], columns: Column[]}} ScopeTree
 */

/** @param {ScopeRow[]} rows @param {Column[]} columns @returns {ScopeTree} */
export function buildScopeTree(rows, columns) {
  // The total of a scope that has never ended is unknown, so it must not show as 0.
  const totals = columns.filter(({ sum, unit }) => sum === "total" && unit !== "count");
  const unknown = Object.fromEntries(totals.map(({ name }) => [name, null]));
  const root = addNode(null, { label: "all scopes" });
  const scopes = [];
  for (const row of rows) {
    const parent = row.parent === null ? root : scopes[row.parent];
    const figures = row.count ? row : { ...row, ...unknown };
    scopes.push(addNode(parent, { ...figures, label: labelOf(row.name) }));
  }
  return { root, scopes, columns };
}

/** @param {ScopeTree} tree @param {string[]} path @returns {Scope|undefined} */
export function findScope({ root }, path) {
  return path.reduce((node, name) => node?.children.find((child) => child.name === name), root);
}
