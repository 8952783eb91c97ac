// Numbers and names as text.

import d3 from "d3";

export const DURATION_UNITS = [
  [3600e9, "h"],
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "us"],
];
export const BYTE_UNITS = [
  [2 ** 40, "TiB"],
  [2 ** 30, "GiB"],
  [2 ** 20, "MiB"],
  [2 ** 10, "KiB"],
];
const SHORT_ESCAPES = new Map([
  ["\n", "\\n"],
  ["\r", "\\r"],
  ["\t", "\\t"],
]);

/** @param {?number} ns @returns {string} */
export function formatDuration(ns) {
  if (ns === null) return "-";
  for (const [size, unit] of DURATION_UNITS) {
    if (ns >= size) return `${(ns / size).toFixed(ns < 10 * size ? 2 : 1)} ${unit}`;
  }
  return `${Math.round(ns)} ns`;
}

/** @param {number} ns @returns {string} Without trailing zeros, for an axis. */
export function formatRoundDuration(ns) {
  const [number, unit] = formatDuration(ns).split(" ");
  return `${Number(number)} ${unit}`;
}

/** @param {number} ns @returns {string} As formatDuration, but it also uses minutes. */
export function formatElapsed(ns) {
  return ns >= 120e9 && ns < 3600e9 ? `${(ns / 60e9).toFixed(1)} min` : formatDuration(ns);
}

/** @param {number} bytes @returns {string} */
export function formatBytes(bytes) {
  for (const [size, unit] of BYTE_UNITS) {
    if (bytes >= size) return `${(bytes / size).toFixed(bytes < 100 * size ? 1 : 0)} ${unit}`;
  }
  return `${bytes} B`;
}

/** @param {?number} flops @returns {string} */
export function formatFlops(flops) {
  return flops ? `${d3.format(".3s")(flops).replace(/[\d.]+/, "$& ")}FLOP` : "-";
}

/** @param {number} ns @returns {string} */
export function formatChange(ns) {
  return (ns < 0 ? "-" : "+") + formatDuration(Math.abs(ns));
}

/** @param {number} count @returns {string} */
export function formatCount(count) {
  return count.toLocaleString("en-US");
}

/**
 * @param {number} index
 * @param {Numbering} [numbering]
 * @returns {string} The trainer's number for the step, or the index if there is no trainer.
 */
export function formatStep(index, numbering = []) {
  const [first, number] = numbering.findLast(([from]) => from <= index) ?? [0, 0];
  return formatCount(index - first + number);
}

/** @param {?(number|string)} figure @param {Column} column @returns {string} */
export function formatFigure(figure, { unit }) {
  if (figure === null) return "-";
  const formats = { count: formatCount, ns: formatDuration, bytes: formatBytes, text: visible };
  return formats[unit](figure);
}

/** @param {number} count @param {string} noun @returns {string} */
export function plural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} fraction @returns {string} */
export function formatPercent(fraction) {
  if (fraction > 0 && fraction < 0.001) return "<0.1%";
  return `${(100 * fraction).toFixed(fraction < 0.0995 ? 1 : 0)}%`;
}

/** @param {string} location @returns {string} FILE:LINE without the file's directory. */
export function shortLocation(location) {
  return visible(location.slice(location.lastIndexOf("/") + 1));
}

/** @param {string} name @returns {string} The name, or a pair of quotes if it is empty. */
export function labelOf(name) {
  return visible(name) || '""';
}

/**
 * Spells out the characters that are invisible or that reorder their neighbours.
 * @param {string} text
 * @returns {string}
 */
export function visible(text) {
  return text.replace(/(?! )[\p{C}\p{Z}]/gu, (character) => {
    const code = character.codePointAt(0);
    const [prefix, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return SHORT_ESCAPES.get(character) ?? `\\${prefix}${code.toString(16).padStart(digits, "0")}`;
  });
}
