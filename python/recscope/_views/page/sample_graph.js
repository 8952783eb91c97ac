// The flame graph of the stack samples, with its choice of process and phase.

import d3 from "d3";
import { byId, element, goTo, showSection } from "./dom.js";
import { FlameGraph } from "./flame_graph.js";
import { formatElapsed, formatPercent, plural, shortLocation, visible } from "./format.js";
import { buildStacks, busiestLines } from "./stacks.js";

const FOLDED_LINES_LISTED = 3;

export class SampleGraph {
  /** @param {Samples[]} samples @param {string[]} phaseOrder */
  constructor(samples, phaseOrder) {
    this.samples = samples;
    this.phaseOrder = phaseOrder;
    /** @type {?string} */
    this.phase = null;
    this.isFolded = true;
    this.graph = new FlameGraph({
      view: byId("stack-view"),
      resetButton: byId("reset-samples"),
      readout: byId("sampled"),
      levels: Infinity,
      describe: (frame) => this.describe(frame),
      decorate: ({ parent, isLibrary }, drawn) => {
        drawn.classList.add(parent && !isLibrary ? "own" : "library");
      },
    });

    showSection("samples");
    byId("process").append(...samples.map(({ title }) => element("option", "", visible(title))));
    byId("process").disabled = samples.length === 1;
    this.listen();
    this.useProcess(samples[0]);
  }

  listen() {
    byId("process").addEventListener("change", ({ target }) => {
      this.useProcess(this.samples[target.selectedIndex]);
    });
    byId("phase").addEventListener("change", ({ target }) => {
      this.phase = this.phases[target.selectedIndex];
      this.rebuild();
    });
    byId("fold").addEventListener("change", ({ target }) => {
      this.isFolded = target.checked;
      this.rebuild();
    });
  }

  /** Offers the phases in which a process has samples. @param {Samples} process */
  useProcess(process) {
    this.process = process;
    const times = new Map(this.phaseOrder.map((phase) => [phase, 0]));
    for (const [phase, ns] of process.frames.flatMap((row) => Object.entries(row.ns))) {
      times.set(phase, (times.get(phase) ?? 0) + ns);
    }
    const sampled = [...times].filter(([, ns]) => ns);
    const whole = d3.sum(times.values());
    const labels = sampled.map(([phase, ns]) => `${visible(phase)} (${formatPercent(ns / whole)})`);
    this.phases = [null, ...sampled.map(([phase]) => phase)];
    if (!this.phases.includes(this.phase)) this.phase = null;
    byId("phase").replaceChildren(
      ...["all phases", ...labels].map((label) => element("option", "", label)),
    );
    byId("phase").selectedIndex = this.phases.indexOf(this.phase);
    byId("process").selectedIndex = this.samples.indexOf(process);
    this.rebuild();
  }

  /** Keeps the zoom and the selection on the same rows, if those still have time. */
  rebuild() {
    this.stacks = buildStacks(this.process, this.phase, this.isFolded);
    const { root, weights, frameOf } = this.stacks;
    const successor = (frame) => {
      const rows = [...(frame?.rows.keys() ?? [])];
      return rows.map((row) => frameOf.get(row)).find((each) => weights.get(each)) ?? root;
    };
    const [focus, selected] = [this.graph.focus, this.graph.selected].map(successor);
    byId("fold").checked = this.isFolded;
    byId("no-samples").hidden = weights.get(root) > 0;
    const caption = (frame) => this.caption(frame);
    this.graph.load(root, [{ container: byId("stacks"), weights, caption }], focus);
    this.graph.show(selected);
  }

  /** @param {string} location @returns {?(() => void)} Shows the widest frame at that line. */
  linkTo(location) {
    const isThere = (row) => row.location === location;
    const process = this.samples.find(({ frames }) => frames.some(isThere));
    if (!process) return null;
    return () => {
      const rows = process.frames.filter(isThere);
      this.phase = null;
      this.isFolded &&= !rows[0].is_library;
      this.useProcess(process);
      const frames = rows.map((row) => this.stacks.frameOf.get(row));
      this.graph.zoom(this.stacks.root);
      this.graph.show(d3.greatest(frames, (frame) => this.stacks.weights.get(frame)));
      byId("samples").scrollIntoView({ block: "nearest" });
      goTo(byId("stack-view"));
    };
  }

  /** @param {Frame} frame @returns {boolean} */
  holdsFoldedFrames(frame) {
    return this.isFolded && frame.isLibrary && frame.rows.size > 1;
  }

  /** @param {Frame} frame @returns {string[]} */
  caption(frame) {
    const { root, weights } = this.stacks;
    const name = this.holdsFoldedFrames(frame) ? `${frame.label} \u2026` : frame.label;
    const place = frame.parent ? [shortLocation(frame.location)] : [];
    return [name, ...place, formatPercent(weights.get(frame) / weights.get(root))];
  }

  /** @param {Frame} frame @returns {string[]} */
  describe(frame) {
    const { root, weights } = this.stacks;
    const time = (ns) => `${formatElapsed(ns)} (${formatPercent(ns / weights.get(root))})`;
    if (frame === root) return [frame.label, `${formatElapsed(weights.get(root))} sampled`];
    const lines = [frame.label, visible(frame.location), `total ${time(weights.get(frame))}`];
    if (!this.holdsFoldedFrames(frame)) return [...lines, `self ${time(frame.self)}`];
    const busiest = busiestLines(frame).slice(0, FOLDED_LINES_LISTED);
    return [
      ...lines,
      `${plural(frame.rows.size, "library frame")} folded`,
      ...busiest.map(([line, ns]) => `${time(ns)} in ${line}`),
    ];
  }
}
