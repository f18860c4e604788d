// The summary: the findings, each with links to its evidence, and then the tables of `report`.

/** @import { Finding, Life, MakePane, Side, Summary } from "./types" */
/** @import { Child } from "./dom.js" */
/** @import { Column } from "./table.js" */
import { summaryOf } from "./backend.js";
import { el, facts, note, whenAnswered } from "./dom.js";
import { link, toKernel } from "./state.js";
import { figure, shareOf, table, words } from "./table.js";
import { bytes, count, duration, inUnit, percent, placeOf, sourceLine } from "./units.js";

/** The findings whose evidence is in the stacks that waited. */
const WAITING = ["file_io", "lock_contention", "gil", "synchronization", "input", "straggler"];

/** @type {(text: string) => Child[]} */
const withCode = (text) => text.split("`").map((piece, at) => (at % 2 ? el("code", {}, piece) : piece));

/** @type {(text: string, weight: string) => import("./state.js").Edits} */
const toFlame = (text, weight) => ({ tab: "flame", frame: text, weight, focus: null, area: null, rows: null });

/** @type {(summary: Summary, finding: Finding) => HTMLElement} */
const findingCard = ({ judged, judged_from, steps }, finding) => {
  const [perStep, whole] = [judged?.steps ?? 1, judged?.ns ?? 0];
  const length = Math.min(whole, judged?.steps && steps ? 3 * steps.p50_ns : whole);
  const from = Math.round((judged_from ?? 0) + (whole - length) / 2);
  const [before, after] = [judged?.unprofiled_ns ?? 0, finding.predicted_ns].map((ns) => Math.floor(ns / perStep));
  const [kernel, place] = [finding.of_kernel, sourceLine(finding) || finding.function];
  const isWaiting = WAITING.includes(finding.kind);
  return el(
    "li",
    { class: "finding" },
    el("div", { class: "gain" }, el("b", {}, `${(100 * finding.gain).toFixed()}%`), "predicted gain"),
    el(
      "div",
      {},
      el("h3", {}, finding.title, kernel && `: ${kernel.short}`),
      note(
        place && `At ${placeOf(finding)}. `,
        `${duration(before)} to ${duration(after)}${judged?.steps ? " a step" : ""}.`,
      ),
      el("p", {}, ...withCode(finding.evidence)),
      el("p", {}, ...withCode(finding.change)),
      el(
        "p",
        { class: "links" },
        kernel && link(toKernel(kernel.key), "The kernel"),
        link(
          { tab: "timeline", from, to: from + length, path: "on" },
          judged?.steps ? "Some steps on the timeline" : "On the timeline",
        ),
        place && link(toFlame(place, kernel ? "gpu" : isWaiting ? "wait" : "cpu"), "Its stacks"),
      ),
    ),
  );
};

/** @type {(summary: Summary) => Child[]} */
const verdict = (summary) => {
  const { findings, judged, steps } = summary;
  const scope = judged?.steps ? `${count(judged.steps)} steps` : duration(judged?.ns);
  return [
    judged && el("h2", {}, `Findings, for ${scope}`),
    judged && findings.length === 0 && note("Nothing stands out."),
    findings.length > 0 && el("ol", { class: "findings" }, ...findings.map((it) => findingCard(summary, it))),
    steps &&
      note(
        `${count(steps.count)} steps, found by “${steps.name}”: median ${duration(steps.p50_ns)}, p99 ${duration(steps.p99_ns)}, `,
        `worst ${duration(steps.worst_ns)} (step ${steps.worst_step}).`,
      ),
  ];
};

/** @type {(summary: Summary) => Child} */
const wallTime = ({ gpu, gpus, duration_ns, paused_ns }) => {
  const { before_ns, span_ns, idle_ns, idle_in_short_gaps_ns } = gpu;
  if (before_ns == null || span_ns == null || idle_ns == null || idle_in_short_gaps_ns == null) return null;
  const whole = Math.max(duration_ns - paused_ns, paused_ns > 0 ? before_ns + span_ns : 0);
  const rows = Object.entries({
    "GPU compute": gpu.compute_ns ?? 0,
    "communication not hidden by compute": gpu.exposed_communication_ns ?? 0,
    "copies not hidden by compute": gpu.exposed_copy_ns ?? 0,
    "GPU idle, in gaps under 1 ms": idle_in_short_gaps_ns,
    "GPU idle, in longer gaps": idle_ns - idle_in_short_gaps_ns,
    "before the first GPU work": before_ns,
    "after the last GPU work": whole - before_ns - span_ns,
  }).filter(([, ns]) => ns > 0);
  return table({ count: rows.length, rows }, [
    words(gpus.count > 1 ? "Wall time, mean over GPUs" : "Wall time", (row) => row[0]),
    figure("time", (row) => row[1], duration),
    shareOf((row) => row[1], whole),
  ]);
};

/** @type {Column<{ count: number, total_ns: number }>[]} */
export const COUNT_AND_TOTAL = [
  figure("count", (row) => row.count, count),
  figure("total", (row) => row.total_ns, duration),
];

/** @type {Column<{ count: number, total_ns: number, max_ns: number }>[]} */
export const TIMING = [
  ...COUNT_AND_TOTAL,
  figure("mean", (row) => Math.floor(row.total_ns / row.count), duration),
  figure("max", (row) => row.max_ns, duration),
];

/** @type {Column<Life>[]} */
const LIFE = [
  figure("wall", (row) => row.wall_ns, duration),
  figure("CPU", (row) => row.cpu_ns, duration),
  {
    title: "status",
    value: (row) => row.signal ?? row.exit_code,
    show: (row) => (row.signal ? `signal ${row.signal}` : count(row.exit_code)),
  },
];

/** @type {(summary: Summary) => Child[]} */
const gpuTables = (summary) => [
  wallTime(summary),
  table(summary.kernels, [
    words(
      "Kernels",
      (row) => row.name,
      (row) => link(toKernel(row.key), row.short),
    ),
    ...COUNT_AND_TOTAL,
    figure("median", (row) => row.median_ns, duration),
    shareOf((row) => row.total_ns, summary.gpu.kernel_ns),
  ]),
  table(summary.measured_kernels, [
    words(
      "Kernels' counters",
      (row) => row.name,
      (row) => link(toKernel(row.key), row.short),
    ),
    figure("mean", (row) => row.mean_ns, duration),
    { title: "bound by", value: (row) => row.bound?.kind, show: (row) => row.bound?.kind },
  ]),
  table(summary.listed_kernels, [
    words(
      "Inside kernels",
      (row) => row.name,
      (row) => link(toKernel(row.key), row.short),
    ),
    figure("samples", (row) => row.samples, count),
    figure(
      "mean lanes",
      (row) => row.mean_lanes,
      (lanes) => lanes?.toFixed(1) ?? "–",
    ),
  ]),
  table(summary.copies, [
    words("Copies", (row) => row.name + (row.pageable ? " (pageable)" : "")),
    ...COUNT_AND_TOTAL,
    figure("bytes", (row) => row.bytes, bytes),
    figure(
      "bandwidth",
      (row) => row.bytes_per_second,
      (rate) => inUnit(rate, "B/s"),
    ),
  ]),
  table(summary.collectives, [
    words("Collectives", (row) => row.name),
    ...COUNT_AND_TOTAL,
    figure("bytes", (row) => row.bytes, bytes),
  ]),
  table(summary.unfinished, [
    words(
      "Launches with no times",
      (row) => row.name,
      (row) => row.short,
    ),
    figure("count", (row) => row.count, count),
    words("state", (row) => row.state),
  ]),
];

/** @type {(summary: Summary) => Child[]} */
const hostTables = (summary) => [
  table(summary.own_lines, [
    words(
      "Your lines",
      (row) => `${row.place} in ${row.function}`,
      (row) => link(toFlame(row.place, row.gpu_ns ? "gpu" : "cpu"), `${row.place} in ${row.function}`),
    ),
    figure("CPU", (row) => row.cpu_ns || null, duration),
    figure("wait", (row) => row.wait_ns || null, duration),
    figure("GPU", (row) => row.gpu_ns || null, duration),
  ]),
  table(summary.ranges, [
    words(
      "Ranges",
      (row) => row.name,
      (row) => link({ tab: "timeline", find: row.short.split("…")[0] }, row.short || "(no label)"),
    ),
    ...TIMING,
    {
      title: "GPU",
      value: (row) => row.gpu_ns,
      show: (row) => (row.estimated_gpu_ns ? "~" : "") + duration(row.gpu_ns),
    },
  ]),
  table(summary.functions, [
    words(
      "Functions",
      (row) => row.name,
      (row) => link(toFlame(row.short, row.total_ns ? "cpu" : "gpu"), row.short),
    ),
    figure("self", (row) => row.self_ns, duration),
    figure("total", (row) => row.total_ns, duration),
    figure("GPU", (row) => row.gpu_ns || null, duration),
  ]),
  table(summary.waits, [words("Waits", (row) => `${row.name}, at ${placeOf(row)}`), ...TIMING]),
  table(summary.calls, [
    words(
      "Calls",
      (row) => row.name,
      (row) => row.short,
    ),
    ...TIMING,
  ]),
  table(summary.ranks, [
    words("Ranks", (row) => `${row.rank} on ${row.host}`),
    figure("in MPI", (row) => row.mpi_ns, duration),
    figure("kernels", (row) => row.kernel_ns, duration),
    figure("sent", (row) => row.sent_bytes, bytes),
    ...LIFE,
  ]),
  table(summary.gpus, [
    words("GPUs", (row) => `${row.ordinal}: ${row.name || "(no name)"}`),
    figure("kernels", (row) => row.kernel_count, count),
    figure("busy", (row) => row.busy_ns, duration),
    figure("peak memory", (row) => row.peak_memory_bytes, bytes),
  ]),
  table(summary.processes, [
    words("Processes", (row) => `${row.pid} ${row.command}`),
    figure("peak RSS", (row) => row.peak_rss_bytes, bytes),
    ...LIFE,
  ]),
];

/** @type {(side: Side, summary: Summary) => Child[]} */
const summaryPage = (side, summary) => {
  const { gpu, complete, lost_records, paused_ns, warnings } = summary;
  return [
    el("h1", {}, summary.command || side.name),
    facts([
      ["wall time", summary.in_cycles ? `${count(summary.duration_ns)} cycles` : duration(summary.duration_ns)],
      ["paused", paused_ns > 0 && duration(paused_ns)],
      ["CPU time", summary.cpu_ns != null && duration(summary.cpu_ns)],
      ["GPU busy", gpu.busy_ns != null && percent(gpu.busy_ns, summary.duration_ns - paused_ns)],
      ["kernels", Boolean(gpu.kernel_count) && count(gpu.kernel_count)],
      ["CPU samples", summary.sampling.samples != null && count(summary.sampling.samples)],
      [
        "records lost",
        complete ? count(lost_records) : `incomplete${lost_records ? `, at least ${count(lost_records)}` : ""}`,
      ],
      ["imported from", summary.formats?.join(" and ")],
      ["a snapshot, taken as", summary.snapshot],
    ]),
    ...verdict(summary),
    side.events === 0 &&
      summary.listed_kernels.count + summary.measured_kernels.count === 0 &&
      note("This recording has no events: the program ran too briefly for a sample, or nothing was traced."),
    ...warnings.rows.slice(0, 10).map((text) => el("p", { class: "warning" }, "Warning: ", ...withCode(text))),
    warnings.count > 10 && note(...withCode(`\`report\` lists all ${count(warnings.count)} warnings.`)),
    ...summary.hints.map((text) => note("Hint: ", ...withCode(text))),
    el("div", { class: "tables" }, ...gpuTables(summary), ...hostTables(summary)),
  ];
};

/** @type {MakePane} */
export const summaryPane = (side) => ({
  node: whenAnswered(el("div", { class: "page" }), summaryOf(side), (summary) => summaryPage(side, summary)),
});
