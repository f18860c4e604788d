// The roofline: each measured kernel's rate against its arithmetic intensity, under the GPU's peaks.

/** @import { Measured } from "./types" */
import { el, note, showTip, svg } from "./dom.js";
import { go, toKernel } from "./state.js";
import { count, duration, inUnit } from "./units.js";

const PLOT = { width: 640, height: 340, left: 84, right: 28, top: 12, bottom: 40 };
/** Below this, the tensor cores' peak cannot be told from their rate and how busy they were. */
const LEAST_TENSOR_PERCENT = 5;

/** Whole powers of ten around some values, and where a value lies between them. @type {(values: number[], start: number, end: number) => [number[], (value: number) => number]} */
const logAxis = (values, start, end) => {
  const [low, high] = [
    Math.floor(Math.log10(Math.min(...values) / 1.2)),
    Math.ceil(Math.log10(Math.max(...values) * 1.5)),
  ];
  const ticks = Array.from({ length: high - low + 1 }, (_, at) => 10 ** (low + at));
  return [ticks, (value) => start + ((end - start) * (Math.log10(value) - low)) / (high - low)];
};

/** @type {(kernels: Measured[], currentKey: string | null) => HTMLElement | null} */
export const roofline = (all, currentKey) => {
  const kernels = all.filter((kernel) => kernel.gpu === all[0].gpu);
  const points = kernels.filter(({ metrics }) => metrics.flops_per_byte > 0 && metrics.flops_per_second > 0);
  if (points.length === 0) return null;
  /** @type {(metric: string) => number} */
  const peak = (metric) => Math.max(0, ...kernels.map(({ metrics }) => metrics[metric] || 0));
  const busiest = kernels.find(({ metrics }) => metrics.tensor_percent === peak("tensor_percent"))?.metrics;
  const tensor =
    busiest && busiest.tensor_percent >= LEAST_TENSOR_PERCENT
      ? (100 * busiest.tensor_flops_per_second) / busiest.tensor_percent
      : 0;
  const roofs = Object.entries({ "FP32,": peak("fp32_peak_flops_per_second"), "tensor cores, about": tensor }).filter(
    ([, rate]) => rate > 0,
  );
  const [bandwidth, rates] = [peak("dram_peak_bandwidth"), roofs.map(([, rate]) => rate)];
  const ridges = bandwidth ? rates.map((rate) => (3 * rate) / bandwidth) : [];
  const [right, bottom] = [PLOT.width - PLOT.right, PLOT.height - PLOT.bottom];
  const [across, x] = logAxis([...points.map((it) => it.metrics.flops_per_byte), ...ridges], PLOT.left, right);
  const [up, y] = logAxis([...points.map((it) => it.metrics.flops_per_second), ...rates], bottom, PLOT.top);

  const grid = [
    ...across.flatMap((tick) => [
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: PLOT.top, y2: bottom }),
      svg(
        "text",
        { x: x(tick), y: bottom + 15, "text-anchor": "middle" },
        tick < 1 ? tick.toPrecision(1) : count(tick),
      ),
    ]),
    ...up.flatMap((tick) => [
      svg("line", { class: "grid", x1: PLOT.left, x2: right, y1: y(tick), y2: y(tick) }),
      svg(
        "text",
        { x: PLOT.left - 6, y: y(tick) + 4, "text-anchor": "end" },
        inUnit(tick, "FLOP/s").replace(/\.0+/, ""),
      ),
    ]),
    svg(
      "text",
      { x: (PLOT.left + right) / 2, y: PLOT.height - 5, "text-anchor": "middle" },
      "FLOP for each byte of the GPU's memory",
    ),
  ];
  const ceilings = roofs.flatMap(([name, rate]) => [
    svg("line", {
      class: "roof",
      x1: bandwidth ? Math.max(PLOT.left, x(rate / bandwidth)) : PLOT.left,
      x2: right,
      y1: y(rate),
      y2: y(rate),
    }),
    svg("text", { x: right - 4, y: y(rate) - 5, "text-anchor": "end" }, `${name} ${inUnit(rate, "FLOP/s")}`),
  ]);
  if (bandwidth) {
    const top = rates.length > 0 ? Math.max(...rates) : up[up.length - 1];
    const [low, high] = [Math.max(across[0], up[0] / bandwidth), Math.min(across[across.length - 1], top / bandwidth)];
    const [x1, y1, x2, y2] = [x(low), y(low * bandwidth), x(high), y(high * bandwidth)];
    const transform = `translate(${(x1 + x2) / 2} ${(y1 + y2) / 2}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI})`;
    ceilings.push(
      svg("line", { class: "roof", x1, y1, x2, y2 }),
      svg("text", { transform, y: -12, "text-anchor": "middle" }, `memory, ${inUnit(bandwidth, "B/s")}`),
    );
  }
  const longest = Math.max(1, ...points.map((kernel) => kernel.total_ns ?? 0));
  const dots = points.map((kernel) => {
    const { flops_per_byte, flops_per_second } = kernel.metrics;
    const place = {
      cx: x(flops_per_byte),
      cy: y(flops_per_second),
      r: 3.5 + 6 * Math.sqrt((kernel.total_ns ?? 0) / longest),
    };
    const dot = svg("circle", {
      ...place,
      class: kernel.bound?.kind,
      "aria-label": kernel.short,
      "aria-current": kernel.key === currentKey && "true",
    });
    const rate = `${inUnit(flops_per_second, "FLOP/s")} at ${inUnit(flops_per_byte, "FLOP/B")}, ${duration(kernel.mean_ns)} a launch`;
    dot.addEventListener("mousemove", (event) =>
      showTip(event, kernel.short, rate, kernel.bound && `Bound by ${kernel.bound.kind}`),
    );
    dot.addEventListener("mouseleave", () => showTip(null));
    dot.addEventListener("click", () => go(toKernel(kernel.key)));
    return dot;
  });
  const key = ["memory", "compute", "latency"].map((kind) => el("span", { class: `key ${kind}` }, kind));
  return el(
    "section",
    { class: "roofline", "aria-label": "Roofline" },
    el("h2", {}, `Roofline, ${kernels[0].gpu}`),
    svg("svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}` }, ...grid, ...ceilings, ...dots),
    note(
      "Bound by ",
      ...key,
      "A larger dot took more time. ",
      points.length < all.length &&
        `Not drawn, for having no floating-point work or being on another GPU: ${count(all.length - points.length)}.`,
    ),
  );
};
