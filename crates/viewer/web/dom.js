// Builds the page. Text only ever goes in as text: nothing here or elsewhere parses markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/** @type {<E extends Element>(node: E, attributes: Attributes, children: Child[]) => E} */
const filled = (node, attributes, children) => {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) node.setAttribute(name, value === true ? "" : String(value));
  }
  return put(node, ...children);
};

/** @type {<K extends keyof HTMLElementTagNameMap>(tag: K, attributes?: Attributes, ...children: Child[]) => HTMLElementTagNameMap[K]} */
export const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces what a node holds. @type {<E extends Element>(node: E, ...children: Child[]) => E} */
export const put = (node, ...children) => {
  node.replaceChildren(...children.filter((child) => child != null && child !== false));
  return node;
};

/** @type {(text: string, onClick: () => void, attributes?: Attributes) => HTMLButtonElement} */
export const button = (text, onClick, attributes = {}) => {
  const node = el("button", { type: "button", ...attributes }, text);
  node.addEventListener("click", onClick);
  return node;
};

/** @type {(...children: Child[]) => HTMLElement} */
export const note = (...children) => el("p", { class: "note" }, ...children);

/** @type {(answer: { damaged_files: number } | null) => HTMLElement | null} */
export const damageNote = (answer) =>
  answer?.damaged_files ? el("p", { class: "warning" }, "Events in damaged files are missing: see the summary.") : null;

/** @type {(pairs: [string, Child][]) => HTMLElement} */
export const facts = (pairs) =>
  el(
    "dl",
    { class: "facts" },
    ...pairs.map(([name, value]) => value && el("div", {}, el("dt", {}, name), el("dd", {}, value))),
  );

/** A share of 1, as a bar behind a text. @type {(share: number, text: string) => HTMLElement} */
export const bar = (share, text) => {
  const node = el("span", { class: "bar" }, text);
  node.style.setProperty("--share", `${100 * Math.min(1, share || 0)}%`);
  return node;
};

/** @type {WeakMap<Element, Promise<unknown>>} */
const awaited = new WeakMap();

/**
 * Fills a node when an answer comes, unless it has been given another since.
 * @type {<T>(node: HTMLElement, answer: Promise<T>, show: (answer: T) => Child[]) => HTMLElement}
 */
export const whenAnswered = (node, answer, show) => {
  awaited.set(node, answer);
  node.ariaBusy = "true";
  /** @type {(children: () => Child[]) => void} */
  const finish = (children) => {
    if (awaited.get(node) === answer) put(node, ...children()).ariaBusy = "false";
  };
  answer
    .then((value) => finish(() => show(value)))
    .catch((/** @type {Error} */ error) => finish(() => [el("p", { class: "warning", role: "alert" }, error.message)]));
  return put(node, el("p", { class: "note waiting" }, "Reading the recording…"));
};

const tip = el("div", { class: "tip", role: "tooltip", hidden: true });

/** With no lines it goes away. @type {(event: MouseEvent | null, ...lines: (string | false | null)[]) => void} */
export const showTip = (event, ...lines) => {
  tip.hidden = !event || lines.length === 0;
  if (!event || tip.hidden) return;
  document.body.append(put(tip, ...lines.map((line) => line && el("div", {}, line))));
  const isLow = event.clientY + 18 + tip.offsetHeight > innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${isLow ? event.clientY - tip.offsetHeight - 8 : event.clientY + 18}px`;
};

/** Sizes a canvas, and clears it. @type {(canvas: HTMLCanvasElement, width: number, height: number) => CanvasRenderingContext2D} */
export const prepared = (canvas, width, height) => {
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) {
    [canvas.width, canvas.height] = [across, down];
    [canvas.style.width, canvas.style.height] = [`${width}px`, `${height}px`];
  }
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  [pen.font, pen.textBaseline] = ["11px system-ui, sans-serif", "middle"];
  return pen;
};

/** Writes as much of a text as fits. @type {(pen: CanvasRenderingContext2D, text: string, x: number, y: number, room: number) => void} */
export const writeWithin = (pen, text, x, y, room) => {
  const letters = Math.floor((room * text.length) / pen.measureText(text).width);
  if (letters >= text.length) pen.fillText(text, x, y);
  else if (letters > 3) pen.fillText(`${text.slice(0, letters - 2)}…`, x, y, room);
};
