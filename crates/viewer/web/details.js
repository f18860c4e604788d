// The panel under the timeline: one event with its stacks, or the statistics of an area.

/** @import { Address, Event, Side, Span, StackFrame, Statistics } from "./types" */
/** @import { Child } from "./dom.js" */
import { opening } from "./backend.js";
import { button, damageNote, el, facts, note } from "./dom.js";
import { link, toKernel } from "./state.js";
import { TIMING } from "./summary.js";
import { table, words } from "./table.js";
import { bytes, count, duration, inWords, moment } from "./units.js";

const STACK_TITLES = new Map([
  ["capture_stack", "Captured at"],
  ["waker_stack", "Woken from"],
]);
/** More native frames in a row than this are folded, in a stack that has Python's. */
const NATIVE_RUN = 3;

/** @type {(frames: StackFrame[]) => HTMLElement} */
const stackList = (frames) => {
  /** @type {StackFrame[][]} */
  const runs = [];
  const folds = frames.some((frame) => frame.kind === "python");
  for (const frame of frames) {
    const last = runs.at(-1);
    if (folds && frame.kind === "native" && !frame.is_origin && last?.[0].kind === "native") last.push(frame);
    else runs.push([frame]);
  }
  /** @type {(frame: StackFrame) => HTMLElement} */
  const line = ({ short, place, is_origin }) =>
    el("div", { class: is_origin && "origin" }, short, " ", el("i", {}, place));
  const items = runs.flatMap((run) =>
    run.length > NATIVE_RUN
      ? [el("details", {}, el("summary", {}, `${run.length} native frames`), ...run.map(line))]
      : run.map(line),
  );
  return el("div", { class: "stack" }, ...items);
};

/** A grid's three columns make one fact. @type {(event: Event) => [string, string][]} */
const eventFacts = (event) => {
  const groups = Map.groupBy(event.facts, ([name]) => name.replace(/^(grid|block)_[xyz]$/, "$1"));
  return [...groups].map(([name, values]) => {
    const format = name.endsWith("bytes") ? bytes : name.endsWith("_ns") ? duration : count;
    const texts = values.map(([, value]) => (typeof value === "number" ? format(value) : value));
    return [inWords(name.replace(/_ns$|_path$/, "")), texts.join(" × ")];
  });
};

/** @type {(side: Side, address: Address, event: Event | null, follow: (to: Address) => void) => Child[]} */
export const eventDetails = (side, address, event, follow) => {
  if (!event) return [note("This recording has no such event.")];
  const [kind, [cause], [effect]] = [opening.kinds[address.kind], event.causes, event.effects];
  const { in_cycles } = side.groups[side.rows[address.row].group];
  const isWork = ["kernel", "copy", "memset", "graph"].includes(kind);
  const about = el(
    "div",
    {},
    el("h3", { title: event.name }, event.short),
    el(
      "p",
      { class: "links" },
      event.key && link(toKernel(event.key), "The kernel"),
      cause && isWork && button("Its launch", () => follow(cause), { class: "plain" }),
      effect &&
        button(event.effects.length > 1 ? "The first of its work" : "Its work", () => follow(effect), {
          class: "plain",
        }),
    ),
    facts([
      [kind, side.rows[address.row].label],
      ["start", in_cycles ? `cycle ${count(address.start)}` : moment(address.start, 1)],
      ["duration", address.length > 0 && (in_cycles ? `${count(address.length)} cycles` : duration(address.length))],
      ["after its launch began", cause && isWork && duration(address.start - cause.start)],
      ...eventFacts(event),
    ]),
  );
  const stacks = event.stacks.map(([column, frames]) => {
    const title = STACK_TITLES.get(column) ?? (isWork ? "Launched from" : "Stack");
    return el("section", { "aria-label": title }, el("h3", {}, title), stackList(frames));
  });
  return [el("div", { class: "beside" }, about, ...stacks)];
};

/** @type {(area: Span, statistics: Statistics) => Child[]} */
export const areaDetails = ({ from, to }, statistics) => [
  el(
    "p",
    { class: "links" },
    el("b", {}, `${duration(to - from)} from ${moment(from, (to - from) / 100)}`),
    link({ tab: "flame", focus: null }, "Its flame graph"),
    link({ from, to }, "Zoom to it"),
  ),
  damageNote(statistics),
  table(
    statistics,
    [
      words(
        "Selection",
        (row) => row.name,
        (row) => (row.key ? link(toKernel(row.key), row.short) : row.short),
      ),
      { title: "kind", value: (row) => row.kind, show: (row) => row.kind },
      ...TIMING,
    ],
    20,
  ) ?? note("No range, call, wait or GPU work lies in it."),
];
