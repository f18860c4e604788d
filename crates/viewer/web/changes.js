// What changed from the first recording to the second, as `diff` has it.

/** @import { Change, Changes, Maybe, Pane } from "./types" */
/** @import { Child } from "./dom.js" */
import { ask } from "./backend.js";
import { el, facts, note, whenAnswered } from "./dom.js";
import { link, toKernel } from "./state.js";
import { figure, table, words } from "./table.js";
import { count, duration } from "./units.js";

const CHANGE_TITLES = new Map([
  ["gpu", "GPU time"],
  ["kernel", "Kernels"],
  ["copy", "Copies"],
  ["range_gpu", "GPU time by innermost range"],
  ["range", "Ranges, own time"],
  ["call", "Calls"],
  ["function", "Functions, own time"],
  ["wait", "Waits"],
]);

/** @type {(value: Maybe, text: string) => HTMLElement} */
const signed = (value, text) =>
  el("span", { class: (value ?? 0) > 0 ? "worse" : "better" }, (value ?? 0) > 0 && "+", text);

/** @type {(change: Pick<Change, "percent">) => Child} */
const inPercent = ({ percent: value }) => (value == null ? "new" : signed(value, `${value.toFixed(1)}%`));

/** @type {(changes: Changes) => Child[]} */
const changesPage = (answer) => {
  if ("refusal" in answer) return [el("p", { class: "warning" }, answer.refusal)];
  const { time, steps, changes, warnings } = answer;
  const tables = [...Map.groupBy(changes.rows, (change) => change.kind)].map(([kind, rows]) =>
    table({ count: rows.length, rows }, [
      words(
        CHANGE_TITLES.get(kind) ?? kind,
        (row) => row.name,
        (row) => (row.key ? link(toKernel(row.key), row.short) : row.short),
      ),
      figure("A", (row) => row.a_ns, duration),
      figure("B", (row) => row.b_ns, duration),
      {
        title: "change",
        value: (row) => row.change_ns,
        show: (row) =>
          row.significant ? signed(row.change_ns, duration(row.change_ns)) : `(${duration(row.change_ns)})`,
      },
      { title: "%", value: (row) => row.percent, show: (row) => row.significant && inPercent(row) },
      figure("noise", (row) => row.noise_ns, duration),
    ]),
  );
  return [
    el(
      "h1",
      {},
      steps
        ? `One “${steps.name}”: the mean of ${count(steps.a_count)} in A, and of ${count(steps.b_count)} in B`
        : "The whole run",
    ),
    facts([
      ["A", duration(time.a_ns)],
      ["B", duration(time.b_ns)],
      ["change", inPercent(time)],
      ["noise", time.noise_ns != null && duration(time.noise_ns)],
    ]),
    changes.rows.length < changes.count &&
      note(`These are ${count(changes.rows.length)} of ${count(changes.count)} changes.`),
    changes.rows.some((row) => !row.significant) && note("A change in brackets is large, but within its own noise."),
    ...warnings.map((text) => el("p", { class: "warning" }, `Warning: ${text}`)),
    tables.length > 0 ? el("div", { class: "tables" }, ...tables) : note("Nothing changed by more than its noise."),
  ];
};

/** @type {(signal: AbortSignal) => Pane} */
export const changesPane = (signal) => ({
  node: whenAnswered(el("div", { class: "page" }), ask("changes", {}, signal), changesPage),
});
