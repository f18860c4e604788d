// The flame graph, of the whole run or of the area that is selected on the timeline.

/** @import { Flame, MakePane } from "./types" */
/** @import { Box } from "./flame-tree.js" */
import { ask } from "./backend.js";
import { colourOf, themed } from "./colours.js";
import { button, damageNote, el, note, prepared, put, showTip, whenAnswered, writeWithin } from "./dom.js";
import { boxesOf, isMatch, labelOf, MOST_DEPTH, matchesOf, treeOf, WEIGHTS } from "./flame-tree.js";
import { get, go, link, onChangeOf, searchBox, selectedArea, set, toKernel } from "./state.js";
import { count, duration, moment, percent } from "./units.js";

const FRAME_HEIGHT = 18;
const WEIGHT_NAMES = ["CPU", "Wait", "GPU"];

/** @type {(canvas: HTMLCanvasElement, boxes: Box[], width: number) => void} */
const paintFlame = (canvas, boxes, width) => {
  const pen = prepared(canvas, width, ((boxes.at(-1)?.depth ?? 0) + 1) * FRAME_HEIGHT);
  const [text, ink, accent] = [get("frame"), themed("ink"), themed("path")];
  for (const { branch, depth, left, width: share } of boxes) {
    const [x, y, room] = [left * width, depth * FRAME_HEIGHT, share * width];
    const isLit = text && isMatch(branch.frame, text);
    pen.globalAlpha = text && !isLit ? 0.7 : 1;
    pen.fillStyle = colourOf(branch.frame.kind, branch.frame.name);
    pen.fillRect(x, y, Math.max(0.5, room - 1), FRAME_HEIGHT - 1);
    [pen.globalAlpha, pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [1, ink, accent, 2];
    if (isLit) pen.strokeRect(x + 1, y + 1, Math.max(0.5, room - 3), FRAME_HEIGHT - 3);
    if (room > 24) writeWithin(pen, labelOf(branch.frame), x + 4, y + FRAME_HEIGHT / 2, room - 8);
  }
};

/** Gives its nodes, and a function that draws them. @type {(flame: Flame) => [HTMLElement[], () => void]} */
const flameGraph = (flame) => {
  const [canvas, controls, caption] = [el("canvas", { role: "img" }), el("span", { class: "group" }), note()];
  const [holder, search] = [el("div", { class: "flame" }, canvas), searchBox("frame", "Search frames")];
  const [trees, hasPython] = [
    [false, true].map((folds) => treeOf(flame, folds)),
    flame.frames.some((it) => it.kind === "python"),
  ];
  /** @type {Box[]} */
  let boxes = [];
  /** A link says what to look for, and this finds the view that shows it. @type {(text: string) => void} */
  const goToMatch = (text) => {
    const weight =
      [WEIGHTS.indexOf(get("weight") ?? ""), 0, 1, 2].find((it) => matchesOf(trees[0].root, it, text).length > 0) ?? 0;
    const [folded, whole] = [trees[1], trees[0]].map(({ root }) => matchesOf(root, weight, text)[0]);
    set({ weight: WEIGHTS[weight], native: whole && !folded ? "all" : null, focus: (folded ?? whole)?.id ?? null });
  };
  const draw = () => {
    const weight = [WEIGHTS.indexOf(get("weight") ?? ""), 2, 0, 1].find((it) => flame.totals[it] > 0) ?? 0;
    const [folds, text] = [get("native") !== "all", get("frame")];
    if (text && get("focus") === "match") return goToMatch(text);
    const { root, byId } = trees[Number(folds)];
    const focus = [byId.get(Number(get("focus")))].find((branch) => branch?.times[weight]) ?? root;
    const choices = WEIGHT_NAMES.map((name, at) => {
      const state = { "aria-pressed": String(at === weight), disabled: !flame.totals[at] };
      return button(
        `${name} ${flame.totals[at] ? duration(flame.totals[at]) : "–"}`,
        () => set({ weight: WEIGHTS[at] }),
        state,
      );
    });
    const unfold = () => set({ native: folds ? "all" : null, focus: null });
    put(controls, ...choices, hasPython && button("All native frames", unfold, { "aria-pressed": String(!folds) }));
    boxes = boxesOf(focus, weight, 0.5 / Math.max(1, holder.clientWidth));
    const isCut = boxes[boxes.length - 1].depth - boxes.findIndex((box) => box.branch === focus) >= MOST_DEPTH;
    const matched = text ? matchesOf(trees[0].root, weight, text).reduce((ns, it) => ns + it.times[weight], 0) : 0;
    put(
      caption,
      text && `${duration(matched)} (${percent(matched, flame.totals[weight])}) is in or under frames that match. `,
      focus.frame.key && link(toKernel(focus.frame.key), `Open ${focus.frame.short}`),
      ` Click a frame to zoom in or out. Those under ${Number((100 * flame.least_share).toPrecision(2))}% are left out.`,
      isCut && " So are the deepest, until you zoom in.",
      flame.frames.some((frame) => frame.kind === "gpu_line") &&
        " The times of a kernel's lines are estimates from samples.",
    );
    if (search !== document.activeElement) search.value = text ?? "";
    canvas.ariaLabel = `A flame graph of ${WEIGHT_NAMES[weight]} time, with ${count(boxes.length)} frames`;
    paintFlame(canvas, boxes, holder.clientWidth);
  };
  /** @type {(event: MouseEvent) => Box | undefined} */
  const boxAt = ({ offsetX, offsetY }) => {
    const [depth, x] = [Math.floor(offsetY / FRAME_HEIGHT), offsetX / holder.clientWidth];
    return boxes.find((box) => box.depth === depth && box.left <= x && x < box.left + box.width);
  };
  canvas.addEventListener("mousemove", (event) => {
    const branch = boxAt(event)?.branch;
    const times = (branch?.times ?? []).map(
      (ns, at) => ns > 0 && `${WEIGHT_NAMES[at]}: ${duration(ns)}, ${percent(ns, flame.totals[at])}`,
    );
    showTip(branch ? event : null, branch?.frame.name ?? null, branch?.frame.place ?? null, ...times);
  });
  canvas.addEventListener("mouseleave", () => showTip(null));
  canvas.addEventListener("click", (event) => {
    const box = boxAt(event);
    if (box) go({ focus: box.branch.id || null });
  });
  new ResizeObserver(draw).observe(holder);
  return [[el("div", { class: "toolbar" }, controls, search), caption, holder], draw];
};

/** @type {MakePane} */
export const flamePane = (side, signal) => {
  const node = el("div", { class: "page wide" });
  let draw = () => {};
  const load = onChangeOf(["area", "rows"], () => {
    const area = selectedArea(side);
    whenAnswered(node, ask("flame", { side: side.number, ...area }, signal), (flame) => {
      const [nodes, redraw] = flameGraph(flame);
      draw = redraw;
      const selection =
        area &&
        note(
          `Of the selection: ${duration(area.to - area.from)} from ${moment(area.from, (area.to - area.from) / 100)}. `,
          Boolean(flame.rows_on_other_clocks) && "Rows on other hosts' clocks are left out. ",
          link({ area: null, rows: null }, "Show the whole run"),
        );
      const isBlank = flame.totals.every((ns) => ns === 0);
      return [
        selection,
        damageNote(flame),
        ...(isBlank ? [note("There are no samples, waits or GPU work here.")] : nodes),
      ];
    });
  });
  const update = () => {
    load();
    draw();
  };
  return { node, update };
};
