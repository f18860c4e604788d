// Draws the timeline, and says what lies under the pointer.

/** @import { Address, Event, Path, Picture, Side, Span } from "./types" */
/** @import { Band, Layout } from "./layout.js" */
import { opening } from "./backend.js";
import { colourOf, redGreenBlue, themed } from "./colours.js";
import { writeWithin } from "./dom.js";
import { LANE_HEIGHT, SAMPLES_HEIGHT } from "./layout.js";
import { get, hasRow, selectedArea, selectedEvent } from "./state.js";
import { count, duration, inUnit, moment } from "./units.js";

export const RULER_HEIGHT = 22;
export const PATH_HEIGHT = 20;
const SLICE_NUMBERS = 7;
/** The least that an event is drawn as, and how near the pointer must be, in pixels. */
const LEAST_WIDTH = 1.2;
const REACH = 3;

/**
 * @typedef {{ side: Side, layout: Layout, span: Span, width: number, height: number, scroll: number,
 *   picture: Picture | null, path: Path | null, event: Event | null }} Scene
 * @typedef {CanvasRenderingContext2D} Pen
 */

/** Starts come as differences, which are shorter. @type {(picture: Picture) => Picture} */
export const withStarts = (picture) => {
  for (const numbers of Object.values(picture.rows).flatMap((row) => [row.slices, row.samples])) {
    for (let at = SLICE_NUMBERS; at < numbers.length; at += SLICE_NUMBERS) numbers[at] += numbers[at - SLICE_NUMBERS];
  }
  return picture;
};

/** Far-off edges are pulled in, as a canvas has few digits. @type {(scene: Scene, ns: number) => number} */
const xOf = ({ span, width }, ns) => Math.max(-1e4, Math.min(1e5, ((ns - span.from) * width) / (span.to - span.from)));

/** @type {(scene: Pick<Scene, "span" | "width">, x: number) => number} */
export const timeAt = ({ span, width }, x) => span.from + (x * (span.to - span.from)) / width;

/** @type {(scene: Scene) => [number[], number]} */
const ticksOf = ({ span, width }) => {
  const least = Math.max(1, ((span.to - span.from) * 130) / width);
  const step =
    [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(least))).find((it) => it >= least) ?? least;
  const first = Math.ceil(Math.max(0, span.from) / step);
  return [Array.from({ length: Math.floor(span.to / step) - first + 1 }, (_, at) => (first + at) * step), step];
};

/** @type {(pen: Pen, scene: Scene) => void} */
export const paintRuler = (pen, scene) => {
  const [[ticks, step], inCycles] = [
    ticksOf(scene),
    Object.values(scene.side.groups).every((group) => group.in_cycles),
  ];
  pen.fillStyle = themed("faint");
  for (const ns of ticks) {
    pen.fillRect(xOf(scene, ns), 4, 1, RULER_HEIGHT - 4);
    pen.fillText(inCycles ? `${count(ns)} cycles` : ns === 0 ? "0" : moment(ns, step), xOf(scene, ns) + 4, 11);
  }
  const [{ legs = [], names = [] }, ink] = [scene.path ?? {}, themed("ink")];
  const colours = names.map(([name, kind]) => colourOf(kind.toLowerCase(), name));
  for (let at = 0; at < legs.length; at += 4) {
    const [left, right] = [
      Math.max(0, xOf(scene, legs[at])),
      Math.min(scene.width, xOf(scene, legs[at] + legs[at + 1])),
    ];
    if (right < left) continue;
    pen.fillStyle = colours[legs[at + 2]];
    pen.fillRect(left, RULER_HEIGHT + 2, Math.max(LEAST_WIDTH, right - left), LANE_HEIGHT - 1);
    pen.fillStyle = ink;
    if (right - left > 30) writeWithin(pen, names[legs[at + 2]][0], left + 3, RULER_HEIGHT + 10, right - left - 6);
  }
};

/** A lane is first one line of pixels here, which is many times quicker than a rectangle for each slice. */
const strips = new OffscreenCanvas(1, 1);
let stripPixels = new ImageData(1, 1);

/**
 * @typedef {{ pixels: Int32Array, width: number, from: number, scale: number, labelWidth: number,
 *   colours: Int32Array, strengths: Int32Array }} Sheet
 */

/**
 * Fills a row's lines, from `first` on, and gives the place, left and right of each slice that has room for its name.
 * With no lanes, they are samples. It is kept small and plain, so that the browser compiles it during the first picture.
 * @type {(sheet: Sheet, numbers: number[], first: number, lanes: number) => number[]}
 */
const fillLines = ({ pixels, width, from, scale, labelWidth, colours, strengths }, numbers, first, lanes) => {
  const roomy = [];
  const isStrip = lanes === 0;
  for (let at = 0; at < numbers.length; at += SLICE_NUMBERS) {
    const name = numbers[at + 2] | 0;
    const lane = isStrip ? 0 : numbers[at + 3] | 0;
    const isCluster = numbers[at + 5] > 1;
    const start = Math.round((numbers[at] - from) * scale);
    const end = Math.round((numbers[at] + numbers[at + 1] - from) * scale);
    // A gap parts an event from the next.
    const gap = !isCluster && end - start > 4 ? 1 : 0;
    const right = Math.max(0, Math.min(width, Math.max(start + (isStrip ? 2 : 1), end - gap))) | 0;
    const left = Math.min(width, Math.max(0, start)) | 0;
    const alpha = strengths[name] * (isCluster && !isStrip ? 0.55 + 0.045 * Math.min(10, numbers[at + 6]) : 1);
    const colour = colours[name] | (alpha << 24);
    const beyond = first + (isStrip ? 1 : Math.min(lanes, lane + (numbers[at + 4] | 0)));
    // Most slices are a few pixels wide, for which `fill` takes longer.
    for (let line = first + lane; line < beyond; line++) {
      for (let pixel = line * width + left; pixel < line * width + right; pixel++) pixels[pixel] = colour;
    }
    if (right - left > labelWidth && !isCluster && lane < lanes) roomy.push(at, left, right);
  }
  return roomy;
};

/** @type {(pen: Pen, scene: Scene, bands: Band[], picture: Picture) => void} */
const paintSlices = (pen, scene, bands, { names, rows }) => {
  const [width, text] = [Math.round(scene.width * devicePixelRatio), get("find")?.toLowerCase()];
  const lines = bands.reduce((sum, band) => sum + band.lanes + 1, 1);
  if (strips.width !== width || strips.height < lines) {
    [strips.width, strips.height, stripPixels] = [width, lines, new ImageData(width, lines)];
  }
  /** @type {Sheet} */
  const sheet = {
    pixels: new Int32Array(stripPixels.data.buffer).fill(0),
    width,
    from: scene.span.from,
    scale: width / (scene.span.to - scene.span.from),
    labelWidth: 30 * devicePixelRatio,
    colours: Int32Array.from(names, ([name, kind]) =>
      redGreenBlue(opening.kinds[kind], name).reduceRight((all, one) => (all << 8) | one),
    ),
    strengths: Int32Array.from(names, ([name]) => (text && !name.toLowerCase().includes(text) ? 60 : 255)),
  };
  /** @type {[string, number, number, number][]} */
  const labels = [];
  let first = 0;
  for (const band of bands) {
    const { samples = [], slices = [] } = rows[band.number] ?? {};
    fillLines(sheet, samples, first, 0);
    const roomy = fillLines(sheet, slices, first + 1, band.lanes);
    for (let next = 0; next < roomy.length; next += 3) {
      const [at, left, right] = [roomy[next], roomy[next + 1] / devicePixelRatio, roomy[next + 2] / devicePixelRatio];
      const y = band.top - scene.scroll + 2 + band.strip + (slices[at + 3] + 0.5) * LANE_HEIGHT;
      labels.push([names[slices[at + 2]][0], left + 4, y, right - left - 7]);
    }
    first += band.lanes + 1;
  }
  strips.getContext("2d")?.putImageData(stripPixels, 0, 0);
  [pen.imageSmoothingEnabled, pen.fillStyle, first] = [false, themed("ink"), 0];
  for (const { top, strip, lanes } of bands) {
    const y = top - scene.scroll + 2;
    pen.drawImage(strips, 0, first++, width, 1, 0, y, scene.width, Math.max(0, strip - 2));
    for (let lane = 0; lane < lanes; lane++) {
      pen.drawImage(strips, 0, first++, width, 1, 0, y + strip + lane * LANE_HEIGHT, scene.width, LANE_HEIGHT - 1);
    }
  }
  for (const label of labels) writeWithin(pen, ...label);
};

/** @type {(pen: Pen, scene: Scene, band: Band, steps: number[], scale: number[]) => void} */
const paintCurve = (pen, scene, band, steps, [least, most]) => {
  const bottom = band.top - scene.scroll + band.height - 2;
  /** @type {(value: number) => number} */
  const yOf = (value) => bottom - ((band.height - 5) * (value - least)) / (most - least || 1);
  const [area, edge] = [new Path2D(), new Path2D()];
  for (let at = 0; at < steps.length; at += 4) {
    const [left, high] = [Math.round(xOf(scene, steps[at])), yOf(steps[at + 3])];
    const width = Math.max(1, Math.round(xOf(scene, steps[at] + steps[at + 1])) - left);
    area.rect(left, high, width, bottom - high);
    edge.rect(left, high - 1, width, yOf(steps[at + 2]) - high + 1);
  }
  [pen.fillStyle, pen.globalAlpha] = [themed("accent"), 0.16];
  pen.fill(area);
  pen.globalAlpha = 0.7;
  pen.fill(edge);
  [pen.fillStyle, pen.globalAlpha] = [themed("faint"), 1];
  pen.fillText(`up to ${inUnit(most, scene.side.rows[band.number].unit)}`, 4, band.top - scene.scroll + 12);
};

/** The top of an event's lane, or of its row if it is not drawn by itself. @type {(scene: Scene, address: Address) => number | null} */
const topOf = (scene, { row, start, length }) => {
  const [band, slices] = [scene.layout.byRow.get(row), scene.picture?.rows[row]?.slices ?? []];
  if (!band) return null;
  let lane = 0;
  for (let at = 0; at < slices.length && slices[at] <= start; at += SLICE_NUMBERS) {
    if (slices[at] + slices[at + 1] >= start + length) lane = slices[at + 3];
  }
  return band.top - scene.scroll + 2 + band.strip + Math.min(lane, band.lanes - 1) * LANE_HEIGHT;
};

/** @type {(pen: Pen, scene: Scene, from: Address, to: Address, toNs: number) => void} */
const paintArrow = (pen, scene, from, to, toNs) => {
  const [fromTop, toTop] = [topOf(scene, from), topOf(scene, to)];
  if (fromTop === null || toTop === null) return;
  const [x1, x2] = [xOf(scene, Math.min(from.start + from.length, Math.max(from.start, toNs))), xOf(scene, toNs)];
  const [y1, y2] = [fromTop + LANE_HEIGHT / 2, toTop + LANE_HEIGHT / 2];
  pen.stroke(new Path2D(`M${x1} ${y1}C${x1 + 24} ${y1} ${x2 - 30} ${y2} ${x2 - 5} ${y2}`));
  pen.fill(new Path2D(`M${x2} ${y2}l-7 -4v8zM${x1 - 2} ${y1 - 2}h4v4h-4z`));
};

/** @type {(pen: Pen, scene: Scene, bands: Band[]) => void} */
const paintSelection = (pen, scene, bands) => {
  const [area, chosen] = [selectedArea(scene.side), selectedEvent(scene.side)];
  [pen.fillStyle, pen.globalAlpha] = [themed("accent"), 0.18];
  for (const band of bands.filter((it) => it.type === "row" && area && hasRow(area.rows, it.number))) {
    const [left, right] = [xOf(scene, area?.from ?? 0), xOf(scene, area?.to ?? 0)];
    pen.fillRect(left, band.top - scene.scroll, Math.max(1, right - left), band.height);
  }
  [pen.fillStyle, pen.strokeStyle, pen.lineWidth, pen.globalAlpha] = [themed("ink"), themed("ink"), 1.5, 1];
  const top = chosen && topOf(scene, chosen);
  if (!chosen || top === null) return;
  const [left, kind] = [xOf(scene, chosen.start), opening.kinds[chosen.kind] ?? ""];
  if (kind.endsWith("sample"))
    pen.strokeRect(left - 1, (scene.layout.byRow.get(chosen.row)?.top ?? 0) - scene.scroll + 1, 4, SAMPLES_HEIGHT);
  else pen.strokeRect(left, top, Math.max(2, xOf(scene, chosen.start + chosen.length) - left), LANE_HEIGHT - 1);
  for (const cause of scene.event?.causes ?? [])
    paintArrow(pen, scene, cause, chosen, chosen.start + (kind === "wait" ? chosen.length : 0));
  for (const effect of scene.event?.effects ?? []) paintArrow(pen, scene, chosen, effect, effect.start);
};

/** @type {(pen: Pen, scene: Scene) => void} */
export const paintRows = (pen, scene) => {
  const bands = scene.layout.between(scene.scroll, scene.scroll + scene.height);
  pen.fillStyle = themed("rule");
  for (const ns of ticksOf(scene)[0])
    pen.fillRect(xOf(scene, ns), 0, 1, Math.min(scene.height, scene.layout.height - scene.scroll));
  for (const band of bands) pen.fillRect(0, band.top + band.height - scene.scroll - 1, scene.width, 1);
  for (const band of bands) {
    const drawn = band.type === "row" && scene.picture?.rows[band.number];
    if (drawn && drawn.steps.length > 0) paintCurve(pen, scene, band, drawn.steps, drawn.scale);
  }
  if (scene.picture)
    paintSlices(
      pen,
      scene,
      bands.filter((band) => band.lanes > 0),
      scene.picture,
    );
  const legs = scene.path?.legs ?? [];
  pen.fillStyle = themed("path");
  for (let at = 0; at < legs.length; at += 4) {
    const [band, left] = [scene.layout.byRow.get(legs[at + 3]), xOf(scene, legs[at])];
    const width = Math.max(LEAST_WIDTH, xOf(scene, legs[at] + legs[at + 1]) - left);
    if (band) pen.fillRect(left, band.top + band.height - scene.scroll - 4, width, 3);
  }
  paintSelection(pen, scene, bands);
};

/** The place of the last entry under the pointer, or else of the last within reach. @type {(scene: Scene, numbers: number[], stride: number, x: number, isCandidate?: (at: number) => boolean) => number} */
const entryAt = (scene, numbers, stride, x, isCandidate = () => true) => {
  let [found, nearest] = [-1, REACH];
  for (let at = 0; at < numbers.length; at += stride) {
    const distance = Math.max(0, xOf(scene, numbers[at]) - x, x - xOf(scene, numbers[at] + numbers[at + 1]));
    if (distance <= nearest && isCandidate(at)) [found, nearest] = [at, distance];
  }
  return found;
};

/** @type {(scene: Scene, x: number) => string[]} */
export const legAt = (scene, x) => {
  const { legs = [], names = [] } = scene.path ?? {};
  const at = entryAt(scene, legs, 4, x);
  if (at < 0) return [];
  const [name, kind] = names[legs[at + 2]];
  return [name, `${duration(legs[at + 1])} of the critical path: ${kind}`, scene.side.rows[legs[at + 3]]?.label ?? ""];
};

/** @type {(scene: Scene, x: number, y: number) => { lines: string[], address?: Address, isCluster?: boolean } | null} */
export const thingAt = (scene, x, y) => {
  const [band] = scene.layout.between(scene.scroll + y, scene.scroll + y + 1);
  const drawn = band?.type === "row" && scene.picture?.rows[band.number];
  if (!drawn) return null;
  const [step, { unit }] = [entryAt(scene, drawn.steps, 4, x), scene.side.rows[band.number]];
  if (step >= 0)
    return {
      lines: [[...new Set(drawn.steps.slice(step + 2, step + 4).map((value) => inUnit(value, unit)))].join(" to ")],
    };
  const lane = Math.floor((scene.scroll + y - band.top - 2 - band.strip) / LANE_HEIGHT);
  const numbers = lane < 0 ? drawn.samples : drawn.slices;
  const at = entryAt(
    scene,
    numbers,
    SLICE_NUMBERS,
    x,
    (at) => lane < 0 || (numbers[at + 3] <= lane && lane < numbers[at + 3] + numbers[at + 4]),
  );
  if (at < 0 || !scene.picture) return null;
  const [start, length, place, , , events] = numbers.slice(at, at + SLICE_NUMBERS);
  const [name, kind, tag] = scene.picture.names[place];
  const time = scene.side.groups[scene.side.rows[band.number].group].in_cycles
    ? `${count(length)} cycles`
    : duration(length);
  const lines =
    events > 1
      ? [`${count(events)} events in ${time}`, lane < 0 ? "Samples" : `The longest is ${name}`]
      : [name, opening.kinds[kind] + (length ? `, ${time}` : "")];
  return { lines, address: { row: band.number, kind, start, length, tag }, isCluster: events > 1 };
};
