// Numbers and names as text.

const DURATION_UNITS = [
  [3600e9, "h"],
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "us"],
];
const BYTE_UNITS = [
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
function formatDuration(ns) {
  if (ns === null) return "-";
  for (const [size, unit] of DURATION_UNITS) {
    if (ns >= size) return `${(ns / size).toFixed(ns < 10 * size ? 2 : 1)} ${unit}`;
  }
  return `${Math.round(ns)} ns`;
}

/** @param {number} ns @returns {string} Without trailing zeros, for an axis. */
function formatRoundDuration(ns) {
  const [number, unit] = formatDuration(ns).split(" ");
  return `${Number(number)} ${unit}`;
}

/** @param {number} ns @returns {string} In minutes where those suit, for a stretch of a run. */
function formatElapsed(ns) {
  return ns >= 120e9 && ns < 3600e9 ? `${(ns / 60e9).toFixed(1)} min` : formatDuration(ns);
}

/** @param {number} bytes @returns {string} */
function formatBytes(bytes) {
  for (const [size, unit] of BYTE_UNITS) {
    if (bytes >= size) return `${(bytes / size).toFixed(bytes < 100 * size ? 1 : 0)} ${unit}`;
  }
  return `${bytes} B`;
}

/** @param {number} ns @returns {string} */
function formatChange(ns) {
  return (ns < 0 ? "-" : "+") + formatDuration(Math.abs(ns));
}

/** @param {number} count @returns {string} */
function formatCount(count) {
  return count.toLocaleString("en-US");
}

/** @param {?(number|string)} figure @param {Column} column @returns {string} */
function formatFigure(figure, { unit }) {
  if (figure === null) return "-";
  const formats = { count: formatCount, ns: formatDuration, bytes: formatBytes, text: visible };
  return formats[unit](figure);
}

/** @param {number} count @param {string} noun @returns {string} */
function plural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} fraction @returns {string} */
function formatPercent(fraction) {
  if (fraction > 0 && fraction < 0.001) return "<0.1%";
  return `${(100 * fraction).toFixed(fraction < 0.1 ? 1 : 0)}%`;
}

/** @param {string} name @returns {string} Never empty. */
function labelOf(name) {
  return visible(name) || '""';
}

/**
 * Spells out the characters that are invisible or that reorder their neighbours.
 * @param {string} text
 * @returns {string}
 */
function visible(text) {
  return text.replace(/(?! )[\p{C}\p{Z}]/gu, (character) => {
    const code = character.codePointAt(0);
    const [prefix, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return SHORT_ESCAPES.get(character) ?? `\\${prefix}${code.toString(16).padStart(digits, "0")}`;
  });
}
