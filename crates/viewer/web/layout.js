// Where each of the timeline's rows lies, and its label.

/** @import { Picture, Side } from "./types" */
import { button, el } from "./dom.js";
import { get, hasRow, runsOf, set } from "./state.js";
import { count } from "./units.js";

export const LANE_HEIGHT = 16;
export const SAMPLES_HEIGHT = 9;
/** A row shows this many lanes until it is opened. */
export const FIRST_LANES = 8;
export const MOST_LANES = 128;
const COUNTER_HEIGHT = 34;
const HEADING_HEIGHT = 22;
const ROW_GAP = 5;

/**
 * `number` is a row's, or else its group's. `extra` counts the lanes or rows that opening it would show.
 * @typedef {{ type: "row" | "group" | "fold", number: number, top: number, height: number, lanes: number, strip: number, extra: number }} Band
 */

/** The view keeps lists of rows and groups for each side. @type {(key: string, side: Side, number: number) => boolean} */
const isListed = (key, side, number) => hasRow(get(`${key}${side.number}`) ?? "", number);

/** @type {(key: string, side: Side, number: number) => void} */
const toggle = (key, side, number) => {
  const numbers = Object.keys(key === "tall" ? side.rows : side.groups).map(Number);
  set({ [`${key}${side.number}`]: runsOf(numbers.filter((it) => isListed(key, side, it) !== (it === number))) });
};

/** @type {(side: Side) => string[]} */
export const layoutKeys = (side) => ["tall", "closed", "unfolded"].map((key) => `${key}${side.number}`);

export class Layout {
  /** @type {Band[]} */
  bands = [];
  /** @type {Map<number, Band>} */
  byRow = new Map();
  height = 0;
  /** Rows only grow, so that they do not jump about in a pan. @type {Map<number, { depth: number, hasSamples: boolean }>} */
  #seen = new Map();

  /** @param {Side} side */
  constructor(side) {
    this.side = side;
    this.groups = Map.groupBy(Object.keys(side.rows).map(Number), (row) => side.rows[row].group);
  }

  /** @param {Picture} picture @returns {boolean} Whether a row has grown. */
  learn(picture) {
    let hasGrown = false;
    for (const [row, drawn] of Object.entries(picture.rows)) {
      const old = this.#seen.get(Number(row)) ?? { depth: 1, hasSamples: false };
      const now = { depth: Math.max(old.depth, drawn.depth), hasSamples: old.hasSamples || drawn.samples.length > 0 };
      hasGrown ||= now.depth !== old.depth || now.hasSamples !== old.hasSamples;
      this.#seen.set(Number(row), now);
    }
    return hasGrown;
  }

  arrange() {
    const { side } = this;
    [this.bands, this.byRow, this.height] = [[], new Map(), 0];
    /** @type {(band: Pick<Band, "type" | "number" | "height"> & Partial<Band>) => void} */
    const add = (given) => {
      const band = { top: this.height, lanes: 0, strip: 0, extra: 0, ...given };
      this.bands.push(band);
      this.height += band.height;
      if (band.type === "row") this.byRow.set(band.number, band);
    };
    /** @type {(number: number) => void} */
    const addRow = (number) => {
      if (side.rows[number].kind === "counter") return add({ type: "row", number, height: COUNTER_HEIGHT });
      const { depth = 1, hasSamples = false } = this.#seen.get(number) ?? {};
      const [lanes, strip] = [
        isListed("tall", side, number) ? depth : Math.min(depth, FIRST_LANES),
        hasSamples ? SAMPLES_HEIGHT : 0,
      ];
      add({
        type: "row",
        number,
        lanes,
        strip,
        extra: Math.max(0, depth - FIRST_LANES),
        height: strip + lanes * LANE_HEIGHT + ROW_GAP,
      });
    };
    for (const [number, rows] of this.groups) {
      add({ type: "group", number, height: HEADING_HEIGHT });
      if (isListed("closed", side, number)) continue;
      const folded =
        this.groups.size > 1 || rows.some((row) => !side.rows[row].is_folded)
          ? rows.filter((row) => side.rows[row].is_folded)
          : [];
      rows.slice(0, rows.length - folded.length).forEach(addRow);
      if (folded.length > 0) add({ type: "fold", number, height: HEADING_HEIGHT, extra: folded.length });
      if (isListed("unfolded", side, number)) folded.forEach(addRow);
    }
  }

  /** @param {number} top @param {number} bottom @returns {Band[]} */
  between(top, bottom) {
    return this.bands.filter((band) => band.top < bottom && band.top + band.height > top);
  }

  /** With those that it hides. @param {Band} band @returns {number[]} */
  rowsOf({ type, number }) {
    if (type === "row") return [number];
    const hides = type === "fold" || isListed("closed", this.side, number);
    return hides ? (this.groups.get(number) ?? []).filter((row) => !this.byRow.has(row)) : [];
  }

  /** Opens what hides a row. @param {number} row */
  uncover(row) {
    const { group, is_folded } = this.side.rows[row];
    if (isListed("closed", this.side, group)) toggle("closed", this.side, group);
    if (is_folded && !isListed("unfolded", this.side, group)) toggle("unfolded", this.side, group);
  }

  /** @param {Band} band @returns {HTMLElement} */
  label({ type, number, top, height, extra }) {
    const { side } = this;
    /** @type {(key: string, text: string) => HTMLElement} */
    const opener = (key, text) => {
      const isOpen = isListed(key, side, number) !== (key === "closed");
      return button(text, () => toggle(key, side, number), { "aria-expanded": String(isOpen), title: text });
    };
    const contents = {
      group: () => [opener("closed", side.groups[number].label)],
      fold: () => [opener("unfolded", `${count(extra)} more ${extra === 1 ? "row" : "rows"}`)],
      row: () => [
        el("span", { title: side.rows[number].label }, side.rows[number].label),
        extra > 0 && opener("tall", `deeper levels: ${extra}`),
      ],
    };
    const node = el("div", { class: `label ${type}` }, ...contents[type]());
    [node.style.top, node.style.height] = [`${top}px`, `${height}px`];
    return node;
  }
}
