// A heat map of how late each rank was over the run, and the phases and scopes of one rank.

import d3 from "d3";
import {
  byId,
  clampIndex,
  element,
  goTo,
  listKeys,
  onKeys,
  plainRow,
  plainTable,
  showSection,
  swatch,
  withAttributes,
} from "./dom.js";
import { formatCount, formatDuration, formatStep, labelOf, visible } from "./format.js";
import { withTooltip } from "./tooltip.js";

/**
 * @typedef {Object} Ranks
 * @property {"step"|"collective"} unit
 * @property {number[]} edges The first step of each column, and the one after the last.
 * @property {Numbering} [numbering]
 * @property {?number} late The rank of the straggler, if there is one.
 * @property {string[]} phases
 * @property {string[][]} paths
 * @property {number} limit The most scopes that a rank has here.
 * @property {RankRow[]} ranks In order of rank.
 *
 * @typedef {Object} RankRow
 * @property {number} rank
 * @property {string} host
 * @property {string} heat A digit for each column, or a space where the rank has no times.
 * @property {number[]} phases The mean time of each phase.
 * @property {number[][]} scopes An index into the paths, then count, total, self and backward.
 */

const MOST_ROWS = 128;
const HEAT_HEIGHT = { least: 3, most: 24, whole: 384 };
const HEAT_STEP = 0.05;
const HOTTEST = 9;

export class RankMap {
  /** @param {Ranks} data */
  constructor(data) {
    this.data = data;
    // Where there are many ranks, a row of the map stands for several and shows the latest.
    this.ranksPerRow = Math.ceil(data.ranks.length / MOST_ROWS);
    this.rows = Math.ceil(data.ranks.length / this.ranksPerRow);
    this.columns = data.edges.length - 1;
    const { least, most, whole } = HEAT_HEIGHT;
    this.rowHeight = Math.min(Math.max(Math.floor(whole / this.rows), least), most);

    showSection("ranks");
    this.draw();
    this.listen();
    this.select(Math.max(this.indexOf(data.late), 0));
  }

  /** @param {?number} rank @returns {number} Its index, or -1 if the rank has no times. */
  indexOf(rank) {
    return this.data.ranks.findIndex((each) => each.rank === rank);
  }

  /** @param {number} index @param {number} column @returns {number} The heat, or -1 for none. */
  level(index, column) {
    const digit = this.data.ranks[index].heat[column];
    return digit === " " ? -1 : Number(digit);
  }

  /** @param {number} row @param {number} column @returns {number} An index into the ranks. */
  latestIn(row, column) {
    const end = Math.min((row + 1) * this.ranksPerRow, this.data.ranks.length);
    return d3.greatest(d3.range(row * this.ranksPerRow, end), (index) => this.level(index, column));
  }

  draw() {
    const { ranks, edges, unit, numbering } = this.data;
    const svg = d3
      .select("#heat")
      .append("svg")
      .attr("viewBox", `0 0 ${this.columns} ${this.rows}`)
      .attr("preserveAspectRatio", "none")
      .attr("width", "100%")
      .attr("height", this.rows * this.rowHeight)
      .attr("aria-hidden", true);
    // All the cells of a level form one path, since an element for each cell would make thousands.
    const paths = d3.rollups(
      d3.cross(d3.range(this.rows), d3.range(this.columns)),
      (cells) => cells.map(([row, column]) => `M${column} ${row}h1v1h-1z`).join(""),
      ([row, column]) => this.level(this.latestIn(row, column), column),
    );
    for (const [level, outline] of paths) {
      const path = svg.append("path").attr("d", outline).classed("absent", level < 0);
      if (level >= 0) path.attr("fill-opacity", level / HOTTEST);
    }
    this.outline = svg.append("rect").attr("class", "chosen");
    this.outline.attr("width", this.columns).attr("height", 1);

    const ends = (id, ...texts) => byId(id).append(...texts.map((x) => element("span", "", x)));
    ends("heat-ranks", `rank ${ranks[0].rank}`, `rank ${ranks.at(-1).rank}`);
    const name = (index) => `${unit} ${formatStep(index, numbering)}`;
    ends("heat-steps", name(edges[0]), name(edges.at(-1) - 1));
    withAttributes(byId("rank"), { min: ranks[0].rank, max: ranks.at(-1).rank });
  }

  listen() {
    const heat = byId("heat");
    let cell = null;
    const point = ({ clientX, clientY }) => {
      const box = heat.firstChild.getBoundingClientRect();
      const place = (share, count) => clampIndex(Math.floor(share * count), count);
      const column = place((clientX - box.left) / box.width, this.columns);
      const row = place((clientY - box.top) / box.height, this.rows);
      cell = { index: this.latestIn(row, column), column };
    };
    heat.addEventListener("mousemove", point);
    heat.addEventListener("click", (event) => {
      point(event);
      this.select(cell.index);
    });
    withTooltip(heat, () => this.describe(cell));
    const move = (offset) =>
      this.select(clampIndex(this.selected + offset, this.data.ranks.length));
    onKeys(heat, listKeys("ArrowUp", "ArrowDown", move));
    byId("rank").addEventListener("change", ({ target }) => {
      const index = this.indexOf(target.valueAsNumber);
      this.select(index < 0 ? this.selected : index);
    });
  }

  /** @param {{index: number, column: number}} cell @returns {string[]} */
  describe({ index, column }) {
    const { ranks, edges, unit, numbering } = this.data;
    const first = formatStep(edges[column], numbering);
    const last = formatStep(edges[column + 1] - 1, numbering);
    const level = this.level(index, column);
    const share = `${Math.round(100 * level * HEAT_STEP)}%${level === HOTTEST ? " or more" : ""}`;
    const lateness = level ? `late by ${share} of the time` : "not late";
    return [
      `Rank ${ranks[index].rank}, on ${visible(ranks[index].host)}`,
      first === last ? `${unit} ${first}` : `${unit}s ${first} to ${last}`,
      level < 0 ? "not measured" : lateness,
    ];
  }

  /** @param {number} rank @returns {?(() => void)} */
  linkTo(rank) {
    if (this.indexOf(rank) < 0) return null;
    return () => {
      this.select(this.indexOf(rank));
      goTo(byId("heat"));
    };
  }

  /** @param {number} index An index into the ranks. */
  select(index) {
    const { ranks, phases, paths, unit, limit } = this.data;
    const rank = ranks[index];
    this.selected = index;
    this.outline.attr("y", Math.floor(index / this.ranksPerRow));
    byId("rank").value = rank.rank;
    byId("rank-title").textContent = `Rank ${rank.rank}, on ${visible(rank.host)}`;

    const median = (phase) =>
      ranks.map((each) => each.phases[phase]).sort((a, b) => a - b)[(ranks.length - 1) >> 1];
    const times = phases
      .map((name, phase) => [name, rank.phases[phase], median(phase)])
      .filter(([, own, typical]) => own || typical)
      .map(([name, ...both]) => [
        element("span", "", swatch(name), ` ${visible(name)}`),
        ...both.map(formatDuration),
      ]);
    const headings = [`Mean ${unit}`, "This rank", "Median rank"];
    byId("rank-phases").replaceChildren(plainTable(headings, times.map(plainRow)));

    const scopes = rank.scopes.map(([path, count, ...figures]) => {
      const name = paths[path].map(labelOf).join(" \u203a ");
      const cells = [name, formatCount(count), ...figures.map(formatDuration)];
      return withTooltip(plainRow(cells), () => [name]);
    });
    const title = scopes.length < limit ? "Scope" : `The ${limit} largest scopes`;
    const table = plainTable([title, "Count", "Total", "Self", "Own backward"], scopes);
    byId("rank-scopes").replaceChildren(...(scopes.length ? [table] : []));
  }
}
