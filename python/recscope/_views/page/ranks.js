// A heat map of how late each rank was over the run, and the phases and scopes of one rank.

/**
 * @typedef {Object} Ranks
 * @property {"step"|"collective"} unit
 * @property {number[]} edges The first step of each column, and the one after the last.
 * @property {Numbering} [numbering]
 * @property {?number} late The straggler.
 * @property {string[]} phases
 * @property {string[][]} paths
 * @property {number} limit The most scopes that a rank has here.
 * @property {RankRow[]} ranks In order of rank.
 *
 * @typedef {Object} RankRow
 * @property {number} rank
 * @property {string} host
 * @property {string} heat A digit for each column, or a space where the rank has no times.
 * @property {number[]} phases The mean of each.
 * @property {number[][]} scopes An index into the paths, then count, total, self and backward.
 */

const MOST_BANDS = 128;
const HEAT_HEIGHT = { least: 3, most: 24, whole: 384 };
const HEAT_STEP = 0.05;
const HOTTEST = 9;

class RankMap {
  /** @param {Ranks} data */
  constructor(data) {
    this.data = data;
    // Where there are many ranks, a band of the map has several, and shows the latest of them.
    this.perBand = Math.ceil(data.ranks.length / MOST_BANDS);
    this.bands = Math.ceil(data.ranks.length / this.perBand);
    this.columns = data.edges.length - 1;
    const { least, most, whole } = HEAT_HEIGHT;
    this.pitch = Math.min(Math.max(Math.floor(whole / this.bands), least), most);

    showSection("ranks");
    this.draw();
    this.listen();
    this.select(Math.max(this.indexOf(data.late), 0));
  }

  /** @param {?number} rank @returns {number} -1 if it has no times. */
  indexOf(rank) {
    return this.data.ranks.findIndex((each) => each.rank === rank);
  }

  /** @param {number} index @param {number} column @returns {number} -1 where there is none. */
  level(index, column) {
    const digit = this.data.ranks[index].heat[column];
    return digit === " " ? -1 : Number(digit);
  }

  /** @param {number} band @param {number} column @returns {number} An index into the ranks. */
  latestIn(band, column) {
    const end = Math.min((band + 1) * this.perBand, this.data.ranks.length);
    let latest = band * this.perBand;
    for (let index = latest + 1; index < end; index++) {
      if (this.level(index, column) > this.level(latest, column)) latest = index;
    }
    return latest;
  }

  draw() {
    const { ranks, edges, unit, numbering } = this.data;
    const map = shape("svg", {
      viewBox: `0 0 ${this.columns} ${this.bands}`,
      preserveAspectRatio: "none",
      width: "100%",
      height: this.bands * this.pitch,
      "aria-hidden": true,
    });
    // One path for each level, since an element for each cell would be thousands.
    const cells = new Map();
    for (let band = 0; band < this.bands; band++) {
      for (let column = 0; column < this.columns; column++) {
        const level = this.level(this.latestIn(band, column), column);
        cells.set(level, `${cells.get(level) ?? ""}M${column} ${band}h1v1h-1z`);
      }
    }
    for (const [level, d] of cells) {
      const look = level < 0 ? { class: "absent" } : { "fill-opacity": level / HOTTEST };
      map.append(shape("path", { d, ...look }));
    }
    this.outline = shape("rect", { class: "chosen", width: this.columns, height: 1 });
    map.append(this.outline);
    byId("heat").append(map);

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
      const place = (share, count) => Math.min(Math.max(Math.floor(share * count), 0), count - 1);
      const column = place((clientX - box.left) / box.width, this.columns);
      const band = place((clientY - box.top) / box.height, this.bands);
      cell = { index: this.latestIn(band, column), column };
    };
    heat.addEventListener("mousemove", point);
    heat.addEventListener("click", (event) => {
      point(event);
      this.select(cell.index);
    });
    withTooltip(heat, () => this.describe(cell));
    const last = this.data.ranks.length - 1;
    const move = (offset) => this.select(Math.min(Math.max(this.selected + offset, 0), last));
    onKeys(heat, {
      ArrowUp: () => move(-1),
      ArrowDown: () => move(1),
      Home: () => move(-Infinity),
      End: () => move(Infinity),
    });
    byId("rank").addEventListener("change", ({ target }) => {
      const index = this.indexOf(target.valueAsNumber);
      this.select(index < 0 ? this.selected : index);
    });
  }

  /** @param {{index: number, column: number}} cell @returns {string[]} */
  describe({ index, column }) {
    const { ranks, edges, unit, numbering } = this.data;
    const [first, last] = [edges[column], edges[column + 1] - 1].map((x) => formatStep(x, numbering));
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

  /** @param {number} index Into the ranks. */
  select(index) {
    const { ranks, phases, paths, unit, limit } = this.data;
    const row = ranks[index];
    this.selected = index;
    this.outline.setAttribute("y", Math.floor(index / this.perBand));
    byId("rank").value = row.rank;
    byId("rank-title").textContent = `Rank ${row.rank}, on ${visible(row.host)}`;

    const median = (phase) =>
      ranks.map((each) => each.phases[phase]).sort((a, b) => a - b)[(ranks.length - 1) >> 1];
    const times = phases
      .map((name, phase) => [name, row.phases[phase], median(phase)])
      .filter(([, own, typical]) => own || typical)
      .map(([name, ...both]) => [
        element("span", "", swatch(name), ` ${visible(name)}`),
        ...both.map(formatDuration),
      ]);
    const headings = [`Mean ${unit}`, "This rank", "Median rank"];
    byId("rank-phases").replaceChildren(plainTable(headings, times.map(plainRow)));

    const scopes = row.scopes.map(([path, count, ...figures]) => {
      const name = paths[path].map(labelOf).join(" \u203a ");
      const cells = [name, formatCount(count), ...figures.map(formatDuration)];
      return withTooltip(plainRow(cells), () => [name]);
    });
    const title = scopes.length < limit ? "Scope" : `The ${limit} largest scopes`;
    const table = plainTable([title, "Count", "Total", "Self", "Own backward"], scopes);
    byId("rank-scopes").replaceChildren(...(scopes.length ? [table] : []));
  }
}
