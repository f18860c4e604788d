// The table of kernels with the roofline, and one kernel with its listing.

/** @import { Kernel, KernelDetails, MakePane, Maybe, Measured, Shape, Side, Summary } from "./types" */
/** @import { Child } from "./dom.js" */
import { ask, isExport, summaryOf } from "./backend.js";
import { button, el, facts, note, put, whenAnswered } from "./dom.js";
import { listingView } from "./listing.js";
import { roofline } from "./roofline.js";
import { get, go, link, onChangeOf, searchBox, selectEvent, toCode, toFrames, toKernel } from "./state.js";
import { COUNT_AND_TOTAL } from "./summary.js";
import { figure, shareOf, table, words } from "./table.js";
import { bytes, count, duration, inUnit, inWords, percent, placeOf } from "./units.js";

/**
 * All that the summary has on one name.
 * @typedef {{ key: string, name: string, short: string, timed?: Kernel, measured: Measured[], samples?: Maybe, lanes?: Maybe }} Entry
 */

/** @type {(summary: Summary) => Map<string, Entry>} */
const entriesOf = (summary) => {
  /** @type {Map<string, Entry>} */
  const entries = new Map();
  /** @type {(row: { key: string, name: string, short: string }) => Entry} */
  const entry = ({ key, name, short }) => {
    const known = entries.get(key) ?? { key, name, short, measured: [] };
    entries.set(key, known);
    return known;
  };
  for (const row of summary.kernels.rows) entry(row).timed = row;
  for (const row of summary.measured_kernels.rows) entry(row).measured.push(row);
  for (const row of summary.listed_kernels.rows)
    Object.assign(entry(row), { samples: row.samples, lanes: row.mean_lanes });
  return entries;
};

/** A run that reads counters counts the launches, and does not time them. @type {(entry: Entry) => Maybe} */
const launchesOf = ({ measured }) => measured.reduce((sum, { launches }) => sum + (launches ?? 0), 0) || null;

/** @type {(summary: Summary, entries: Entry[]) => Child} */
const kernelTable = (summary, entries) => {
  const text = get("filter")?.toLowerCase() ?? "";
  const rows = entries.filter(({ name, short }) => `${name} ${short}`.toLowerCase().includes(text));
  const list = { rows, count: rows.length + summary.kernels.count - summary.kernels.rows.length };
  return (
    table(
      list,
      [
        words(
          "Kernels",
          (row) => row.name,
          (row) => link(toKernel(row.key), row.short),
        ),
        figure("count", (row) => row.timed?.count ?? launchesOf(row), count),
        figure("total", (row) => row.timed?.total_ns, duration),
        shareOf((row) => row.timed?.total_ns, summary.gpu.kernel_ns),
        figure("median", (row) => row.timed?.median_ns, duration),
        figure("p95", (row) => row.timed?.p95_ns, duration),
        figure("samples", (row) => row.samples, count),
        figure(
          "lanes",
          (row) => row.lanes,
          (lanes) => lanes?.toFixed(1) ?? "–",
        ),
        figure("measured", (row) => row.measured[0]?.mean_ns, duration),
        {
          title: "bound by",
          value: (row) => row.measured[0]?.bound?.kind,
          show: (row) => row.measured[0]?.bound?.kind,
        },
        figure(
          "memory",
          (row) => row.measured[0]?.metrics.dram_bandwidth,
          (rate) => inUnit(rate, "B/s"),
        ),
        figure(
          "compute",
          (row) => row.measured[0]?.metrics.flops_per_second,
          (rate) => inUnit(rate, "FLOP/s"),
        ),
      ],
      50,
    ) ?? note(`None of the ${count(entries.length)} busiest kernels matches.`)
  );
};

/** @type {(shape: Shape) => string} */
const shapeOf = ({ grid, block, registers }) =>
  [grid && `grid ${grid.join(" × ")}`, block && `block ${block.join(" × ")}`, registers && `${registers} registers`]
    .filter(Boolean)
    .join(", ") || "(not recorded)";

/** @type {(kernel: Measured) => Child} */
const countersOf = ({ bound, occupancy, metrics, units, ...kernel }) => {
  const verdict = [
    bound &&
      `Bound by ${bound.kind}: ${bound.roof.replace("_percent", "")} is the busiest unit, at ${bound.percent.toFixed()}%.`,
    occupancy &&
      `Occupancy can reach ${occupancy.possible_percent.toFixed()}% (its limit: ${inWords(occupancy.limit)}).`,
  ];
  const rows = Object.entries(metrics).filter(([, value]) => value !== 0);
  return el(
    "details",
    {},
    el("summary", {}, `${shapeOf(kernel)}: ${duration(kernel.mean_ns)}. ${verdict.filter(Boolean).join(" ")}`),
    facts(rows.map(([name, value]) => [name, inUnit(value, units[name])])),
  );
};

/** @type {(side: Side, key: string) => Promise<void>} */
const showFirstLaunch = async (side, key) => {
  const found = await ask("search", { side: side.number, key, start: -1, row: 0 });
  const margin = 3 * Math.max(found?.length ?? 0, 10_000);
  if (found)
    go({
      tab: "timeline",
      ...selectEvent(side, found),
      from: found.start - margin,
      to: found.start + found.length + margin,
    });
};

/** Gives its nodes, and a function that draws the listing. @type {(details: KernelDetails | null) => [Child[], () => void]} */
const insideOf = (details) => {
  const listing = details?.variants.find(({ variant }) => String(variant) === get("variant")) ?? details?.variants[0];
  if (!details || !listing) {
    const isLeftOut = isExport && details?.variant_count !== 0;
    const remedy = "To see its source and instructions, record with --pc-sampling, --lanes or --thread-trace.";
    return [
      [
        note(
          isLeftOut ? "This file has the listings of only the hottest kernels. lanescope view has them all." : remedy,
        ),
      ],
      () => {},
    ];
  }
  const [node, draw] = listingView(listing);
  const variants = details.variants.map(({ variant }) =>
    button(`Variant ${variant}`, () => go({ variant, at: null }), {
      "aria-pressed": String(variant === listing.variant),
    }),
  );
  const resources = Object.entries(listing.resources).flatMap(([name, value]) =>
    value
      ? [name.endsWith("_bytes") ? `${bytes(value)} ${inWords(name.slice(0, -6))}` : `${value} ${inWords(name)}`]
      : [],
  );
  const nodes = [
    el(
      "div",
      { class: "toolbar" },
      variants.length > 1 && el("span", { class: "group" }, ...variants),
      note([listing.architecture, ...resources].filter(Boolean).join(", ")),
    ),
    variants.length < details.variant_count &&
      note(`These are ${variants.length} of ${details.variant_count} variants.`),
    ...details.warnings.map((text) => el("p", { class: "warning" }, text)),
    node,
  ];
  return [nodes, draw];
};

/** @type {(side: Side, summary: Summary, entry: Entry, details: KernelDetails | null, inside: Child[]) => Child[]} */
const kernelPage = (side, summary, { key, name, short, timed, measured }, details, inside) => [
  el(
    "p",
    { class: "links" },
    link({ kernel: null, variant: null, line: null, at: null }, "All kernels"),
    timed && link({ ...toFrames(short, "gpu"), focus: null }, "Its stacks"),
    timed &&
      !isExport &&
      button("Its first launch on the timeline", () => showFirstLaunch(side, key), { class: "plain" }),
  ),
  el("h1", {}, short),
  name !== short && el("p", { class: "note full-name" }, name),
  timed &&
    facts([
      ["launches", count(timed.count)],
      ["total", duration(timed.total_ns)],
      ["of all kernels' time", percent(timed.total_ns, summary.gpu.kernel_ns)],
      ["median", duration(timed.median_ns)],
      ["p5 to p95", `${duration(timed.p5_ns)} to ${duration(timed.p95_ns)}`],
    ]),
  ...inside,
  el(
    "div",
    { class: "tables" },
    details &&
      table(details.launched_from, [
        words("Launched from", placeOf, (row) => link(toCode(row, "gpu"), placeOf(row))),
        figure("GPU time", (row) => row.gpu_ns, duration),
      ]),
    timed &&
      table({ count: timed.variant_count, rows: timed.variants }, [words("Shapes", shapeOf), ...COUNT_AND_TOTAL]),
  ),
  measured.length > 0 && el("h2", {}, "Counters"),
  ...measured.map(countersOf),
  measured.length > 0 && roofline(summary.measured_kernels.rows, key),
];

/** @type {MakePane} */
export const kernelsPane = (side, signal) => {
  const node = el("div", { class: "page wide" });
  let draw = () => {};
  /** @type {(summary: Summary) => Child[]} */
  const overview = (summary) => {
    const [entries, holder] = [[...entriesOf(summary).values()], el("div")];
    if (entries.length === 0) return [note("This recording has no kernels.")];
    draw = onChangeOf(["filter"], () => put(holder, kernelTable(summary, entries)));
    const plot = roofline(summary.measured_kernels.rows, null);
    const remedy = !plot && note("For a roofline, record with --counters roofline.");
    return [plot, el("div", { class: "toolbar" }, searchBox("filter", "Filter kernels"), remedy), holder];
  };
  const load = onChangeOf(["kernel", "variant"], () => {
    const key = get("kernel");
    draw = () => {};
    if (!key) return whenAnswered(node, summaryOf(side), overview);
    whenAnswered(
      node,
      Promise.all([summaryOf(side), ask("kernel", { side: side.number, key }, signal)]),
      ([summary, details]) => {
        const entry =
          entriesOf(summary).get(key) ?? (details && { key, name: details.name, short: details.short, measured: [] });
        if (!entry) return [note("This recording has no such kernel. ", link({ kernel: null }, "All kernels"))];
        const [inside, drawListing] = insideOf(details);
        // It scrolls to its line, so it has to be in the page first.
        queueMicrotask(() => {
          draw = onChangeOf(["line", "at", "listing"], drawListing);
        });
        return kernelPage(side, summary, entry, details, inside);
      },
    );
  });
  const update = () => {
    load();
    draw();
  };
  return { node, update };
};
