// Reloads a page of `recscope serve` when the recording has changed, unless the page is in use.

import { byId } from "./dom.js";

/**
 * @typedef {Object} Live
 * @property {string} version The page's ETag. It stays the same once the job has ended.
 * @property {boolean} is_running
 */

const POLL_MS = 5000;
// After a scroll or a move of the pointer, the page stays as it is for this long.
const QUIET_MS = 4000;

export class LiveUpdates {
  /** @param {Live} live @param {boolean} hasRecording */
  constructor(live, hasRecording) {
    this.version = live.version;
    this.isLive = live.is_running;
    this.hasRecording = hasRecording;
    this.isPaused = false;
    this.isOutOfDate = false;
    this.isDisconnected = false;
    this.activeAt = -Infinity;
    byId("live").hidden = false;
    this.restoreScrolling();
    this.listen();
    this.draw();
    window.setTimeout(() => this.poll(), POLL_MS);
  }

  listen() {
    // A reload would undo a zoom, a filter or a choice, so each of those pauses the updates.
    for (const type of ["click", "keydown", "input"]) {
      document.querySelector("main").addEventListener(type, () => this.pause(true), true);
    }
    for (const type of ["wheel", "scroll", "pointerdown", "pointermove", "keydown"]) {
      const note = () => (this.activeAt = window.performance.now());
      document.addEventListener(type, note, { capture: true, passive: true });
    }
    byId("live-switch").addEventListener("click", async () => {
      this.pause(!this.isPaused);
      if (!this.isPaused && (await this.checkVersion())) this.reload();
    });
  }

  /** @param {boolean} isPaused */
  pause(isPaused) {
    this.isPaused = isPaused && this.hasRecording;
    this.draw();
  }

  async poll() {
    if (!document.hidden && (await this.checkVersion()) && !this.isInUse()) this.reload();
    else window.setTimeout(() => this.poll(), POLL_MS);
  }

  /** @returns {boolean} */
  isInUse() {
    const isQuiet = window.performance.now() - this.activeAt >= QUIET_MS;
    return this.isPaused || !isQuiet || !document.getSelection().isCollapsed;
  }

  /**
   * Asks the server for its version. A reload without that would lose the page if the server had
   * stopped.
   * @returns {Promise<boolean>} Whether the server has another version.
   */
  async checkVersion() {
    const options = { method: "HEAD", cache: "no-store" };
    const answer = await window.fetch(window.location.pathname, options).catch(() => null);
    this.isDisconnected = !answer?.ok;
    // A proxy that compresses the page marks its tag as weak, so the tag may hold more than this.
    const tag = answer?.headers.get("ETag");
    this.isOutOfDate = !this.isDisconnected && !tag?.includes(this.version);
    this.draw();
    return this.isOutOfDate;
  }

  reload() {
    const scrolled = [...document.querySelectorAll("[id]")]
      .filter((each) => each.scrollLeft || each.scrollTop)
      .map((each) => [each.id, each.scrollLeft, each.scrollTop]);
    window.history.replaceState({ top: window.scrollY, scrolled }, "");
    window.location.reload();
  }

  restoreScrolling() {
    const saved = window.history.state;
    if (!saved) return;
    window.history.replaceState(null, "");
    window.scrollTo(0, saved.top);
    for (const [id, left, top] of saved.scrolled) byId(id)?.scrollTo(left, top);
  }

  draw() {
    const mayChange = this.hasRecording && (this.isLive || this.isOutOfDate);
    let status = this.hasRecording ? "The job has ended" : "Waiting for a recording";
    if (mayChange) status = this.isPaused ? "Updates are paused" : "Live";
    if (this.isDisconnected) status = "The server does not answer";
    // A screen reader would announce even the same text anew.
    if (byId("live-status").textContent !== status) byId("live-status").textContent = status;
    byId("live-switch").textContent = this.isPaused ? "Resume" : "Pause";
    byId("live-switch").hidden = !mayChange;
  }
}
