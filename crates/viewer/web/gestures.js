// The timeline's mouse and keys, which are Perfetto's.

/** @import { Address, Span } from "./types" */
/** @import { Scene } from "./paint.js" */
import { isExport, sides } from "./backend.js";
import { showTip } from "./dom.js";
import { thingAt, timeAt } from "./paint.js";
import { get, runsOf, selectEvent, selectedArea, selectedEvent, set } from "./state.js";

export const KEYS_HELP = [
  ["W, S", "zoom in and out at the pointer; so does Ctrl with the wheel"],
  ["A, D", "pan; so does a drag with Shift"],
  ["click, drag", "select an event, or an area"],
  ["F", "zoom to the selection"],
  ["[, ]", "go to a kernel's launch, and to a launch's work"],
  ["/", "search; then Enter for the next, and Shift+Enter for the one before"],
  ["C", "light the critical path"],
  ["0", "show the whole run"],
  ["Esc", "select nothing"],
];
const LEAST_SPAN_NS = 20;
/** A held key zooms by e, or pans by a screen, in this time. */
const KEY_PACE_MS = 330;
const DRAG_PIXELS = 4;

const wholeRun = () => Math.max(LEAST_SPAN_NS, ...sides.map((side) => side.duration));

/** @type {(span: Span) => Span} */
const bounded = ({ from, to }) => {
  const length = Math.round(Math.min(wholeRun(), Math.max(LEAST_SPAN_NS, to - from)));
  const start = Math.round(Math.min(wholeRun() - length, Math.max(0, from)));
  return { from: start, to: start + length };
};

/** @type {() => Span} */
export const shownSpan = () => {
  const [from, to] = [Number(get("from")), Number(get("to"))];
  return bounded(from < to ? { from, to } : { from: 0, to: wholeRun() });
};

/** @type {(span: Span) => void} */
const show = (span) => set(bounded(span));

/** The moment at `anchor`, a share of the width, stays where it is. @type {(factor: number, anchor: number, screens?: number) => void} */
const move = (factor, anchor, screens = 0) => {
  const { from, to } = shownSpan();
  const length = Math.max(LEAST_SPAN_NS, (to - from) * factor);
  const start = from + (to - from - length) * anchor + screens * length;
  show({ from: start, to: start + length });
};

/** @type {(from: number, to: number) => void} */
const frame = (from, to) => {
  const margin = Math.max(to - from, 1000) / 3;
  show({ from: from - margin, to: to + margin });
};

/** Pans to an event, and zooms in if it would be too small to see. @type {(address: Address) => void} */
export const bringIntoView = ({ start, length }) => {
  const { from, to } = shownSpan();
  const wanted = Math.min(to - from, 200 * Math.max(length, 500));
  if (wanted === to - from && start >= from && start < to) return;
  const middle = start + Math.min(length, wanted / 2) / 2;
  show({ from: middle - wanted / 2, to: middle + wanted / 2 });
};

/** @typedef {{ search: HTMLInputElement, follow: (to: Address) => void, togglePath: () => void }} Actions */

/** Of two timelines, keys go to the one that the pointer was last in. */
let keyedSide = 0;

/** @type {(scene: Scene, anchor: () => number, actions: Actions, signal: AbortSignal) => void} */
const listenToKeys = (scene, anchor, actions, signal) => {
  /** @type {Set<string>} */
  const held = new Set();
  /** @type {(ms: number) => void} */
  const step = (ms) => {
    const [zoom, pan] = [
      ["KeyS", "KeyW"],
      ["KeyD", "KeyA"],
    ].map(([more, less]) => ((Number(held.has(more)) - Number(held.has(less))) * ms) / KEY_PACE_MS);
    move(Math.exp(zoom), anchor(), pan / 2);
  };
  let [last, animation] = [0, 0];
  /** @type {FrameRequestCallback} */
  const animate = (now) => {
    if (held.size === 0 || signal.aborted) return;
    step(Math.min(100, Math.max(0, now - last)));
    [last, animation] = [now, requestAnimationFrame(animate)];
  };
  const frameSelection = () => {
    const [area, event] = [selectedArea(scene.side), selectedEvent(scene.side)];
    if (area) frame(area.from, area.to);
    else if (event) frame(event.start, event.start + event.length);
  };
  const commands = new Map([
    ["f", frameSelection],
    ["[", () => scene.event?.causes.slice(0, 1).forEach(actions.follow)],
    ["]", () => scene.event?.effects.slice(0, 1).forEach(actions.follow)],
    ["/", () => actions.search.select()],
    ["c", actions.togglePath],
    ["0", () => set({ from: null, to: null })],
    ["escape", () => set({ event: null, area: null, rows: null })],
  ]);
  /** @type {(event: KeyboardEvent) => void} */
  const press = (event) => {
    if (event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey || keyedSide !== scene.side.number)
      return;
    // By their place on the keyboard, whatever its layout.
    if (/^Key[WASD]$/.test(event.code)) {
      if (held.has(event.code)) return;
      held.add(event.code);
      step(KEY_PACE_MS / 4);
      cancelAnimationFrame(animation);
      [last, animation] = [performance.now(), requestAnimationFrame(animate)];
    } else if (commands.has(event.key.toLowerCase())) {
      event.preventDefault();
      commands.get(event.key.toLowerCase())?.();
    }
  };
  addEventListener("keydown", press, { signal });
  addEventListener("keyup", (event) => held.delete(event.code), { signal });
  addEventListener("blur", () => held.clear(), { signal });
};

/** @type {(canvas: HTMLCanvasElement, scene: Scene, actions: Actions, signal: AbortSignal) => void} */
export const listenToGestures = (canvas, scene, actions, signal) => {
  let anchor = 0.5;
  /** @type {{ x: number, y: number, span: Span, pans: boolean, hasMoved: boolean } | null} */
  let drag = null;
  /** @type {(event: MouseEvent) => void} */
  const click = (event) => {
    const { address, isCluster } = thingAt(scene, event.offsetX, event.offsetY) ?? {};
    if (address && isCluster) move(1 / 8, anchor);
    else if (!isExport) set(address ? selectEvent(scene.side, address) : { event: null, area: null, rows: null });
  };
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button > 1) return;
    canvas.setPointerCapture(event.pointerId);
    const pans = event.shiftKey || event.button === 1 || isExport;
    drag = { x: event.offsetX, y: event.offsetY + scene.scroll, span: scene.span, pans, hasMoved: false };
  });
  canvas.addEventListener("pointermove", (event) => {
    const [x, y] = [event.offsetX, event.offsetY + scene.scroll];
    [anchor, keyedSide] = [x / scene.width, scene.side.number];
    showTip(drag ? null : event, ...(thingAt(scene, x, event.offsetY)?.lines ?? []));
    if (!drag || (!drag.hasMoved && Math.abs(x - drag.x) < DRAG_PIXELS)) return;
    drag.hasMoved = true;
    const { span } = drag;
    const [began, now] = [drag.x, x].map((at) => Math.round(timeAt({ span, width: scene.width }, at)));
    if (drag.pans) return show({ from: span.from + began - now, to: span.to + began - now });
    const bands = scene.layout.between(Math.min(drag.y, y), Math.max(drag.y, y) + 1);
    const rows = runsOf([...new Set(bands.flatMap((band) => scene.layout.rowsOf(band)))]);
    canvas.dataset.dragging = "";
    set({ area: [scene.side.number, Math.min(began, now), Math.max(began, now)].join("_"), rows, event: null });
  });
  canvas.addEventListener("pointerup", (event) => {
    delete canvas.dataset.dragging;
    if (drag?.hasMoved) set({});
    else if (drag) click(event);
    drag = null;
  });
  canvas.addEventListener("pointercancel", () => {
    delete canvas.dataset.dragging;
    drag = null;
  });
  canvas.addEventListener("pointerleave", () => showTip(null));
  /** @type {(event: WheelEvent) => void} */
  const wheel = (event) => {
    const across = event.shiftKey
      ? event.deltaX || event.deltaY
      : Math.abs(event.deltaX) > Math.abs(event.deltaY)
        ? event.deltaX
        : 0;
    if (event.ctrlKey || event.metaKey)
      move(Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 100))), event.offsetX / scene.width);
    else if (across) move(1, 0, across / scene.width);
    else return;
    event.preventDefault();
  };
  canvas.addEventListener("wheel", wheel, { passive: false });
  listenToKeys(scene, () => anchor, actions, signal);
};
