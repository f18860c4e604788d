// The summary: the findings, each with links to its evidence, and then the tables of `report`.

/** @import { Finding, Life, MakePane, Side, Summary } from "./types" */
/** @import { Child } from "./dom.js" */
/** @import { Column } from "./table.js" */
import { summaryOf } from "./backend.js";
import { el, facts, note, whenAnswered } from "./dom.js";
import { link, toCode, toFrames, toKernel } from "./state.js";
import { figure, shareOf, table, words } from "./table.js";
import { baseName, bytes, count, duration, inUnit, inWords, percent, placeOf, sourceLine } from "./units.js";

/** The findings whose evidence is in the stacks that waited. */
const WAITING = ["file_io", "lock_contention", "gil", "synchronization", "input"];

/** @type {(text: string) => Child[]} */
const withCode = (text) => text.split("`").map((piece, at) => (at % 2 ? el("code", {}, piece) : piece));

/** @type {(summary: Summary, finding: Finding) => HTMLElement} */
const findingCard = ({ judged, evidence }, finding) => {
  const perStep = judged?.steps ?? 1;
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
          { tab: "timeline", ...evidence, path: "on" },
          judged?.steps ? "Some steps on the timeline" : "On the timeline",
        ),
        place && link(toCode(finding, kernel ? "gpu" : isWaiting ? "wait" : "cpu"), "Its stacks"),
      ),
    ),
  );
};

/** @type {(summary: Summary) => Child[]} */
const verdict = (summary) => {
  const { findings, judged, steps } = summary;
  const scope = judged?.steps ? `${count(judged.steps)} steps` : `${duration(judged?.ns)} of the run`;
  const [kind, ns] = Object.entries(judged?.by_kind ?? {}).sort((a, b) => b[1] - a[1])[0] ?? [];
  return [
    judged && el("h2", {}, `Findings, for ${scope}`),
    judged &&
      findings.length === 0 &&
      note(
        "Nothing stands out. ",
        kind && `The largest part of the critical path, ${percent(ns, judged.ns)}, is “${kind}”.`,
      ),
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
  figure("CPU", (row) => row.cpu_ns, duration),
  {
    title: "status",
    value: (row) => row.signal ?? row.exit_code,
    show: (row) => (row.signal ? `signal ${row.signal}` : count(row.exit_code)),
  },
];

/** @type {(summary: Summary) => typeof duration} */
const wallOf = (summary) => (summary.in_cycles ? (cycles) => `${count(cycles)} cycles` : duration);

/** @type {(summary: Summary) => Child[]} */
const gpuTables = (summary) => [
  table(summary.ranks, [
    words("Ranks", (row) => `${row.rank} on ${row.host}`),
    figure("outside MPI", (row) => row.outside_mpi_ns, duration),
    figure("in MPI", (row) => row.mpi_ns, duration),
    figure("kernels", (row) => row.kernel_ns, duration),
    figure("sent", (row) => row.sent_bytes, bytes),
    figure("wall", (row) => row.wall_ns, wallOf(summary)),
    ...LIFE,
  ]),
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
    figure(
      "occupancy",
      (row) => row.metrics.occupancy_percent,
      (value) => inUnit(value, "%"),
    ),
    { title: "its limit", value: (row) => row.occupancy?.limit, show: (row) => inWords(row.occupancy?.limit ?? "") },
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
      (row) => placeOf(row),
      (row) => link(toCode(row, row.gpu_ns ? "gpu" : "cpu"), placeOf(row)),
    ),
    figure("CPU", (row) => row.cpu_ns || null, duration),
    figure("wait", (row) => row.wait_ns || null, duration),
    figure("GPU", (row) => row.gpu_ns || null, duration),
  ]),
  table(summary.ranges, [
    words(
      "Ranges",
      (row) => row.name,
      (row) =>
        link(
          { tab: "timeline", find: row.short.split("…")[0] },
          row.short || "(no label)",
          row.unfinished > 0 && ` (${count(row.unfinished)} unfinished)`,
        ),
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
      (row) =>
        el(
          "span",
          {},
          link(toFrames(row.short, "cpu"), row.short),
          " ",
          !row.name.includes("+0x") && el("i", {}, baseName(row.file ?? row.module ?? "")),
        ),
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
  table(summary.gpus, [
    words("GPUs", (row) => `${row.ordinal}: ${row.name || "(no name)"}`),
    figure("kernels", (row) => row.kernel_count, count),
    figure("busy", (row) => row.busy_ns, duration),
    figure("peak memory", (row) => row.peak_memory_bytes, bytes),
  ]),
  table(summary.processes, [
    words("Processes", (row) => `${row.pid} ${row.command}`),
    figure("peak RSS", (row) => row.peak_rss_bytes, bytes),
    figure("wall", (row) => row.wall_ns, wallOf(summary)),
    ...LIFE,
  ]),
];

/** Of a snapshot or a killed program, this comes first. @type {(summary: Summary) => Child[]} */
const standstill = ({ standing_threads: threads, standing_streams: streams }) => [
  threads.count + streams.count > 0 && el("h2", {}, "Where it stood at the end"),
  ...streams.rows.map((it) =>
    el(
      "p",
      { class: "warning" },
      `GPU ${it.gpu ?? "?"} stream ${it.stream ?? "?"}: ${it.short}, launched ${duration(it.launched_ago_ns)} before, is ${it.state}.`,
    ),
  ),
  table(
    threads,
    [
      words(
        "Threads",
        (row) => `${row.name} ${row.tid}: ${[row.ranges.join(" › "), ...row.frames].filter(Boolean).join(" ‹ ")}`,
      ),
      { title: "waiting in", value: (row) => row.wait, show: (row) => row.wait },
      figure("for", (row) => row.for_ns, duration),
    ],
    4,
  ),
];

/** @type {(side: Side, summary: Summary) => Child[]} */
const summaryPage = (side, summary) => {
  const { gpu, complete, lost_records, paused_ns, warnings, failure } = summary;
  return [
    el("h1", {}, summary.command || side.name),
    facts([
      ["wall time", wallOf(summary)(summary.duration_ns)],
      ["paused", paused_ns > 0 && duration(paused_ns)],
      ["CPU time", summary.cpu_ns != null && duration(summary.cpu_ns)],
      ["GPU busy", gpu.busy_ns != null && percent(gpu.busy_ns, summary.duration_ns - paused_ns)],
      ["kernels", Boolean(gpu.kernel_count) && count(gpu.kernel_count)],
      ["CPU samples", summary.sampling.samples != null && count(summary.sampling.samples)],
      [
        "records lost",
        complete ? count(lost_records) : lost_records ? `at least ${count(lost_records)}` : "unknown: it is incomplete",
      ],
      ["ended", failure && (failure.signal ? `by signal ${failure.signal}` : `with status ${failure.exit_code}`)],
      ["imported from", summary.formats?.join(" and ")],
      ["a snapshot, taken as", summary.snapshot],
    ]),
    ...standstill(summary),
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
