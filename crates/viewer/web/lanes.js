// What was seen at a line or an instruction: why it stalled, and a picture of which lanes were active.

/** @import { Tally } from "./types" */
import { bar, el, facts, note, svg } from "./dom.js";
import { count, percent } from "./units.js";

const LANE_SIZE = 10;

/** Lane 0 is on the left. @type {(mask: string, width: number) => SVGElement} */
const maskPicture = (mask, width) => {
  const isActive = Array.from({ length: width }, (_, lane) => (BigInt(mask) >> BigInt(lane)) & 1n);
  const cells = isActive.map((bit, lane) => {
    const x = lane * LANE_SIZE + 3 * Math.floor(lane / 8);
    return svg("rect", { x, width: LANE_SIZE - 1, height: 12, rx: 1.5, class: bit ? "active" : "idle" });
  });
  const [across, label] = [
    width * LANE_SIZE + (3 * width) / 8,
    `${isActive.filter(Boolean).length} of ${width} lanes: ${mask}`,
  ];
  const attributes = { class: "mask", role: "img", "aria-label": label, width: across, viewBox: `0 0 ${across} 12` };
  return svg("svg", attributes, svg("title", {}, label), ...cells);
};

/** @type {(title: string, tally: Tally, lanes: number | null) => HTMLElement} */
export const tallyCard = (title, tally, lanes) => {
  const { stalls = [], masks = [], samples, sectors, least_sectors } = tally;
  const notable = stalls.filter(([, times]) => times >= (samples ?? 0) / 1000);
  const width = lanes ?? (masks.some(([mask]) => BigInt(mask) >> 32n) ? 64 : 32);
  /** @type {(part: number, whole: number, what: Node | string) => HTMLElement} */
  const line = (part, whole, what) => el("div", { class: "share" }, bar(part / whole, percent(part, whole)), what);
  const otherMasks = tally.mask_count - masks.reduce((sum, [, times]) => sum + times, 0);
  return el(
    "section",
    { class: "tally", "aria-label": "Stalls and lanes" },
    el(
      "div",
      {},
      el("h3", {}, title),
      facts([
        ["samples", samples != null && count(samples)],
        ["cycles", tally.cycles != null && count(tally.cycles)],
        ["executed", tally.hits != null && count(tally.hits)],
        ["mean lanes", tally.mean_lanes != null && `${tally.mean_lanes.toFixed(1)}${lanes ? ` of ${lanes}` : ""}`],
        ["sectors", Boolean(sectors) && `${count(sectors)}, where ${count(least_sectors)} would do`],
      ]),
    ),
    notable.length > 0 &&
      el("div", {}, el("h3", {}, "Stalls"), ...notable.map(([why, times]) => line(times, samples ?? 0, why))),
    masks.length > 0 &&
      el(
        "div",
        {},
        el("h3", {}, "Active lanes, from lane 0"),
        ...masks.map(([mask, times]) => line(times, tally.mask_count, maskPicture(mask, width))),
        otherMasks > 0 && note(`${percent(otherMasks, tally.mask_count)} had other masks.`),
      ),
  );
};
