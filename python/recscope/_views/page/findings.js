// The list of findings, with links from each to its evidence in the other views.

import { byId, element, goTo, link, showSection, swatch, withAttributes } from "./dom.js";
import { formatCount, labelOf, visible } from "./format.js";

/**
 * Each of these returns the action that shows something in its view, or null if the view lacks it.
 * @typedef {Object} Links
 * @property {(index: number) => ?(() => void)} [toMark] By the index of the finding.
 * @property {(path: string[]) => ?(() => void)} [toScope]
 * @property {(location: string) => ?(() => void)} [toLine]
 * @property {(rank: number) => ?(() => void)} [toRank]
 * @property {(kind: string) => ?(() => void)} [toMemory] By the kind of the finding.
 */

/** @param {Report} report @param {Links} links */
export function showFindings({ findings, opportunities, verdict }, links) {
  if (!findings.length && !opportunities.length && !verdict) return;
  showSection("findings");
  byId("no-findings").textContent = visible(verdict ?? "");
  byId("finding-list").append(...findings.map((each, index) => findingItem(each, index, links)));
  byId("opportunities").hidden = !opportunities.length;
  // Only findings have marks on the chart, and an opportunity's index would lead to one of theirs.
  const item = (each, index) => findingItem(each, index, { ...links, toMark: null });
  byId("opportunity-list").append(...opportunities.map(item));
}

/** @param {Finding} finding @param {number} index @param {Links} links @returns {HTMLElement} */
function findingItem(finding, index, { toMark, toScope, toLine, toRank, toMemory }) {
  const { kind, phase, path, location, rank, step } = finding;
  const tags = element("p", "tags hint", element("b", "", visible(kind).replaceAll("_", " ")));
  const tag = (lead, text, action) =>
    tags.append(element("span", "", lead, " ", link(text, action)));
  if (phase !== null) tag(swatch(phase), visible(phase));
  if (rank !== null) tag("rank", `${rank}`, toRank?.(rank));
  if (step !== null) tag("from", `step ${formatCount(step)}`, toMark?.(index));
  if (path?.length) tag("in", path.map(labelOf).join(" \u203a "), toScope?.(path));
  if (location !== null) tag("at", visible(location), toLine?.(location));
  const showMemory = toMemory?.(kind);
  if (showMemory) tag("see", "memory", showMemory);

  const item = element(
    "li",
    "",
    element("span", "number", `${index + 1}`),
    element("p", "what", visible(finding.text)),
    element("p", "advice", visible(finding.advice)),
    tags,
  );
  return withAttributes(item, { tabindex: -1 });
}

/** @param {number} index */
export function goToFinding(index) {
  goTo(byId("finding-list").children[index]);
}
