// The section on memory: a device's chart, and what held its memory on a chosen occasion.

import { byId, element, goTo, onSwitch, showSection, withAttributes } from "./dom.js";
import { visible } from "./format.js";
import { HolderGraph } from "./holder_graph.js";
import { MemoryChart, OCCASION_TITLES } from "./memory_chart.js";

// The kinds of finding that link here, each with the occasion that shows its cause.
const OCCASION_OF_FINDING = new Map([
  ["out_of_memory", "failure"],
  ["memory_growth", "end"],
]);

export class MemoryView {
  /** @param {Memory} memory */
  constructor({ title, devices }) {
    this.devices = devices;
    this.chart = new MemoryChart((occasion) => this.useOccasion(occasion));
    this.graph = new HolderGraph();

    showSection("memory");
    const names = devices.map(({ name }) => visible(name));
    byId("memory-title").textContent = visible(title) + (names.length > 1 ? "" : `, ${names[0]}`);
    byId("device").append(...names.map((name) => element("option", "", name)));
    byId("device").hidden = devices.length === 1;
    byId("device").addEventListener("change", ({ target }) => {
      this.useDevice(devices[target.selectedIndex]);
    });
    onSwitch(byId("occasions"), (index) => this.useOccasion(this.device.occasions[index]));
    this.useDevice(devices[0]);
  }

  /** @param {Device} device @param {MemoryOccasion} occasion */
  useDevice(device, occasion = device.occasions[0]) {
    this.device = device;
    byId("device").selectedIndex = this.devices.indexOf(device);
    const button = ({ kind }, value) =>
      withAttributes(element("button", "", OCCASION_TITLES[kind]), { value });
    byId("occasions").replaceChildren(...device.occasions.map(button));
    this.chart.useDevice(device);
    this.useOccasion(occasion);
  }

  /** @param {MemoryOccasion} occasion */
  useOccasion(occasion) {
    for (const button of byId("occasions").children) {
      button.setAttribute("aria-pressed", this.device.occasions[button.value] === occasion);
    }
    byId("occasion").textContent = visible(occasion.text);
    this.chart.useOccasion(occasion);
    this.graph.useHolders(occasion.holders);
  }

  /** @param {string} kind The kind of a finding. @returns {?(() => void)} */
  linkTo(kind) {
    if (!OCCASION_OF_FINDING.has(kind)) return null;
    const isCause = (occasion) => occasion.kind === OCCASION_OF_FINDING.get(kind);
    const device = this.devices.find((each) => each.occasions.some(isCause)) ?? this.devices[0];
    return () => {
      this.useDevice(device, device.occasions.find(isCause));
      byId("memory").scrollIntoView({ block: "nearest" });
      goTo(byId("occasions").querySelector('[aria-pressed="true"]'));
    };
  }
}
