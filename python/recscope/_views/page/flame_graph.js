// The zoom, the selection and the keys of a flame graph. Scopes, samples and memory all use it.

import d3 from "d3";
import { onKeys, onWidthChange } from "./dom.js";
import { drawIcicle } from "./icicle.js";

/**
 * @typedef {Object} Pane One drawing of the tree. A graph's panes share their zoom and their scale.
 * @property {HTMLElement} container
 * @property {Map<TreeNode, number>} weights
 * @property {(node: TreeNode) => string[]} caption
 */

export class FlameGraph {
  /**
   * @param {Object} options Those not listed here go to `drawIcicle`.
   * @param {HTMLElement} options.view It holds the panes and takes the keys, and it may scroll.
   * @param {HTMLElement} options.resetButton
   * @param {HTMLElement} [options.readout] It describes the selected node.
   * @param {(node: TreeNode) => void} [options.onSelect] It is called in place of `show` when the
   *   user picks a node, so that other views can follow.
   */
  constructor({ view, resetButton, readout, onSelect = (node) => this.show(node), ...drawing }) {
    this.view = view;
    this.resetButton = resetButton;
    this.readout = readout;
    this.drawing = drawing;
    this.onSelect = onSelect;
    /** @type {?TreeNode} The node that fills the width. */
    this.focus = null;
    /** @type {?TreeNode} */
    this.selected = null;

    resetButton.addEventListener("click", () => this.zoom(this.root));
    onWidthChange(view, () => this.zoom(this.focus));
    const move = (node) => node?.parent && onSelect(node);
    const sibling = (offset) => {
      const siblings = this.selected.parent?.children ?? [];
      return siblings[siblings.indexOf(this.selected) + offset];
    };
    onKeys(view, {
      ArrowUp: () => move(this.selected.parent),
      ArrowDown: () => move(this.selected.children[0]),
      ArrowLeft: () => move(sibling(-1)),
      ArrowRight: () => move(sibling(1)),
      Enter: () => this.zoom(this.selected),
      Escape: () => this.zoom(this.root),
    });
  }

  /** @param {TreeNode} root @param {Pane[]} panes @param {?TreeNode} [focus] */
  load(root, panes, focus) {
    this.root = root;
    this.panes = panes;
    // The whole tree is drawn first in any case, because that sets the height which a zoom keeps.
    this.zoom(root);
    if (focus && focus !== root) this.zoom(focus);
  }

  /** @param {TreeNode} focus */
  zoom(focus) {
    this.focus = focus;
    this.resetButton.disabled = focus === this.root;
    const span = this.weightOf(focus);
    const onClick = (node) => {
      this.zoom(node);
      this.onSelect(node);
    };
    this.frames = this.panes.map(({ container, weights, caption }) => {
      const view = { ...this.drawing, focus, weights, span, caption, onClick };
      const frames = drawIcicle(container, view);
      if (focus === this.root) container.style.setProperty("--unzoomed", container.style.height);
      return frames;
    });
    this.view.scrollTop = 0;
    this.markSelected();
  }

  /** Selects a node, and zooms or scrolls if that is needed to see it. @param {TreeNode} node */
  show(node) {
    this.selected = node;
    const hasWeight = this.weightOf(node) > 0;
    for (const focus of [this.root, node.parent, node]) {
      if (hasWeight && !this.framesOf(node).length) this.zoom(focus);
    }
    this.markSelected();
    if (this.readout) {
      this.readout.textContent = hasWeight ? this.drawing.describe(node).join(" \u00b7 ") : "";
    }
    const [frame] = this.framesOf(node);
    if (!frame) return;
    const least = frame.offsetTop + frame.offsetHeight - this.view.clientHeight;
    this.view.scrollTop = Math.min(frame.offsetTop, Math.max(this.view.scrollTop, least));
  }

  markSelected() {
    for (const frame of this.view.querySelectorAll(".selected")) frame.classList.remove("selected");
    for (const frame of this.framesOf(this.selected)) frame.classList.add("selected");
  }

  /** @param {?TreeNode} node @returns {HTMLElement[]} */
  framesOf(node) {
    return this.frames.flatMap((frames) => frames.get(node) ?? []);
  }

  /** @param {TreeNode} node @returns {number} */
  weightOf(node) {
    return d3.max(this.panes, ({ weights }) => weights.get(node));
  }
}
