// The view: all that the URL holds after its #. Every pane draws from this, and changes only this.

/** @import { Address, Code, Side, Span } from "./types" */
/** @import { Child } from "./dom.js" */
import { el } from "./dom.js";
import { sourceLine } from "./units.js";

/** `null` takes a key away. @typedef {Record<string, string | number | null>} Edits */

/** Browsers refuse to change the URL many times a second. */
const URL_DELAY_MS = 200;

let view = new URLSearchParams(location.hash.slice(1));
let urlTimer = 0;
export const viewChanges = new EventTarget();

/** @type {(key: string) => string | null} */
export const get = (key) => view.get(key);

/** @type {(edits: Edits) => URLSearchParams} */
const edited = (edits) => {
  const next = new URLSearchParams(view);
  for (const [key, value] of Object.entries(edits)) {
    if (value === null || value === "") next.delete(key);
    else next.set(key, String(value));
  }
  return next;
};

/** @type {(method: "pushState" | "replaceState") => void} */
const writeUrl = (method) => {
  clearTimeout(urlTimer);
  // A notebook's frame has no URL of its own.
  if (location.protocol !== "about:") history[method](null, "", `#${view}`);
};

/** Changes the view in place. @type {(edits: Edits) => void} */
export const set = (edits) => {
  view = edited(edits);
  clearTimeout(urlTimer);
  urlTimer = setTimeout(() => writeUrl("replaceState"), URL_DELAY_MS);
  viewChanges.dispatchEvent(new Event("change"));
};

/** Changes it so that the browser's Back returns. @type {(edits: Edits) => void} */
export const go = (edits) => {
  writeUrl("replaceState");
  view = edited(edits);
  writeUrl("pushState");
  viewChanges.dispatchEvent(new Event("change"));
};

addEventListener("hashchange", () => {
  clearTimeout(urlTimer);
  view = new URLSearchParams(location.hash.slice(1));
  viewChanges.dispatchEvent(new Event("change"));
});

/** @type {(edits: Edits, ...children: Child[]) => HTMLAnchorElement} */
export const link = (edits, ...children) => {
  const node = el("a", { href: `#${edited(edits)}` }, ...children);
  // The view may have changed since, and a new tab takes the address as it stands.
  node.addEventListener("pointerdown", () => node.setAttribute("href", `#${edited(edits)}`));
  node.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(edits);
  });
  return node;
};

/** @type {(key: string) => Edits} */
export const toKernel = (key) => ({ tab: "kernels", kernel: key, variant: null, line: null, at: null });

/** To the frames with a name or a line, in the kind of time that they have, if not in `weight`. @type {(frame: string, weight: string) => Edits} */
export const toFrames = (frame, weight) => ({
  tab: "flame",
  frame,
  weight,
  focus: "match",
  native: null,
  area: null,
  rows: null,
});

/** Only Python's frames are lines. @type {(code: Code, weight: string) => Edits} */
export const toCode = (code, weight) =>
  toFrames(code.file?.endsWith(".py") && code.line ? sourceLine(code) : (code.function ?? ""), weight);

/** A box that narrows a view as one types. @type {(key: string, label: string) => HTMLInputElement} */
export const searchBox = (key, label) => {
  const box = el("input", { type: "search", placeholder: label, "aria-label": label, value: get(key) });
  box.addEventListener("input", () => set({ [key]: box.value }));
  return box;
};

/** Runs `act` at once, and then whenever it is called with one of the keys changed. @type {(keys: string[], act: () => void) => () => void} */
export const onChangeOf = (keys, act) => {
  let last = "";
  const check = () => {
    const now = JSON.stringify(keys.map(get));
    if (now === last) return;
    last = now;
    act();
  };
  check();
  return check;
};

/** The numbers in a key that belongs to one side. @type {(key: string, side: Side) => number[] | null} */
const numbersOf = (key, side) => {
  const [owner, ...numbers] = (get(key) ?? "x").split("_").map(Number);
  return owner === side.number && numbers.every(Number.isFinite) ? numbers : null;
};

/** @type {(side: Side) => Address | null} */
export const selectedEvent = (side) => {
  const [row, kind, start, length, tag] = numbersOf("event", side) ?? [];
  return tag === undefined || !side.rows[row] ? null : { row, kind, start, length, tag };
};

/** @type {(side: Side, address: Address) => Edits} */
export const selectEvent = (side, { row, kind, start, length, tag }) => ({
  event: [side.number, row, kind, start, length, tag].join("_"),
  area: null,
  rows: null,
});

/** Its rows are runs of numbers, as in `3-3,5-9`. @type {(side: Side) => (Span & { rows: string }) | null} */
export const selectedArea = (side) => {
  const [from, to] = numbersOf("area", side) ?? [];
  return from < to ? { from, to, rows: get("rows") ?? `0-${side.row_count - 1}` } : null;
};

/** @type {(rows: number[]) => string} */
export const runsOf = (rows) => {
  /** @type {number[][]} */
  const runs = [];
  for (const row of rows.toSorted((a, b) => a - b)) {
    const last = runs.at(-1);
    if (last?.[1] === row - 1) last[1] = row;
    else runs.push([row, row]);
  }
  return runs.map((run) => run.join("-")).join(",");
};

/** @type {(runs: string, row: number) => boolean} */
export const hasRow = (runs, row) =>
  runs.split(",").some((run) => {
    const [first, last] = run.split("-").map(Number);
    return first <= row && row <= last;
  });
