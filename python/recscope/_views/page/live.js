// Reloads a page of `recscope serve` when there is news, but never under the reader's hands.

/**
 * @typedef {Object} Live
 * @property {string} version The page's ETag. It stays the same once the job has ended.
 * @property {boolean} is_running
 */

const POLL_MS = 5000;
// After a scroll or a move of the pointer, the page stays as it is for this long.
const QUIET_MS = 4000;

class LiveUpdates {
  /** @param {Live} live @param {boolean} hasRecording */
  constructor(live, hasRecording) {
    this.version = live.version;
    this.isLive = live.is_running;
    this.hasRecording = hasRecording;
    this.isPaused = false;
    this.hasNews = false;
    this.isCutOff = false;
    this.activeAt = -Infinity;
    byId("live").hidden = false;
    this.restoreScrolling();
    this.listen();
    this.draw();
    window.setTimeout(() => this.poll(), POLL_MS);
  }

  listen() {
    // A reload would undo a zoom, a filter or a choice, so any of those lasts until Resume.
    for (const type of ["click", "keydown", "input"]) {
      document.querySelector("main").addEventListener(type, () => this.pause(true), true);
    }
    for (const type of ["wheel", "scroll", "pointerdown", "pointermove", "keydown"]) {
      const note = () => (this.activeAt = window.performance.now());
      document.addEventListener(type, note, { capture: true, passive: true });
    }
    byId("live-switch").addEventListener("click", async () => {
      this.pause(!this.isPaused);
      if (!this.isPaused && (await this.ask())) this.reload();
    });
  }

  /** @param {boolean} isPaused */
  pause(isPaused) {
    this.isPaused = isPaused && this.hasRecording;
    this.draw();
  }

  async poll() {
    if (!document.hidden && (await this.ask()) && !this.isInUse()) this.reload();
    else window.setTimeout(() => this.poll(), POLL_MS);
  }

  /** @returns {boolean} */
  isInUse() {
    const isQuiet = window.performance.now() - this.activeAt >= QUIET_MS;
    return this.isPaused || !isQuiet || !document.getSelection().isCollapsed;
  }

  /**
   * Asks first, since reloading from a server that has stopped would lose the page.
   * @returns {Promise<boolean>} Whether the server has another version.
   */
  async ask() {
    const options = { method: "HEAD", cache: "no-store" };
    const answer = await window.fetch(window.location.pathname, options).catch(() => null);
    this.isCutOff = !answer?.ok;
    // A proxy that compresses the page marks its tag as weak.
    this.hasNews = !this.isCutOff && !answer.headers.get("ETag")?.includes(this.version);
    this.draw();
    return this.hasNews;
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
    const mayChange = this.hasRecording && (this.isLive || this.hasNews);
    let status = this.hasRecording ? "The job has ended" : "Waiting for a recording";
    if (mayChange) status = this.isPaused ? "Updates are paused" : "Live";
    if (this.isCutOff) status = "The server does not answer";
    // A screen reader would announce even the same text anew.
    if (byId("live-status").textContent !== status) byId("live-status").textContent = status;
    byId("live-switch").textContent = this.isPaused ? "Resume" : "Pause";
    byId("live-switch").hidden = !mayChange;
  }
}
