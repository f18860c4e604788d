// The timeline. It draws what it has at once, and asks for what is on screen.

/** @import { Address, MakePane, Side } from "./types" */
/** @import { Scene } from "./paint.js" */
import { ask, isExport, opening } from "./backend.js";
import { areaDetails, eventDetails } from "./details.js";
import { button, damageNote, el, facts, note, prepared, put, showTip, whenAnswered } from "./dom.js";
import { bringIntoView, KEYS_HELP, listenToGestures, shownSpan } from "./gestures.js";
import { FIRST_LANES, Layout, layoutKeys, MOST_LANES } from "./layout.js";
import { legAt, PATH_HEIGHT, paintRows, paintRuler, RULER_HEIGHT, withStarts } from "./paint.js";
import { get, onChangeOf, runsOf, searchBox, selectEvent, selectedArea, selectedEvent, set } from "./state.js";
import { count } from "./units.js";

/** So much more is fetched on each side, so that a pan or a scroll does not show blank edges. */
const MARGIN_SHARE = 0.05;
const MARGIN_PIXELS = 50;
/** Events under so many pixels are joined. A screen full of rows gets wider cells, which bounds the work. */
const CELL = 2;
const COARSEST_CELL = 5;
const MOST_CELLS = 7000;
/** Of a large recording, a path is worked out only for a view that has stood for this long. */
const PATH_DELAY_MS = 400;

/** @type {(side: Side) => boolean} */
const showsPath = (side) => (get("path") ?? (side.is_large ? "off" : "on")) === "on";

/**
 * Keeps one question in flight. When it is answered, the newest is asked; one that is patient makes way at once.
 * @type {(scene: Scene, signal: AbortSignal, report: (status: string) => void) => () => void}
 */
const pictureFeed = (scene, signal, report) => {
  let [answered, isAsking, patience] = ["", false, new AbortController()];
  const question = () => {
    const { side, layout, span, width, height, scroll } = scene;
    const bands = layout
      .between(scroll - MARGIN_PIXELS, scroll + height + MARGIN_PIXELS)
      .filter((band) => band.type === "row");
    const margin = Math.round(MARGIN_SHARE * (span.to - span.from));
    return {
      side: side.number,
      from: span.from - margin,
      to: span.to + margin,
      cells: Math.ceil(
        (width * (1 + 2 * MARGIN_SHARE)) / Math.min(COARSEST_CELL, Math.max(CELL, (width * bands.length) / MOST_CELLS)),
      ),
      rows: runsOf(bands.map((band) => band.number)),
      lanes: bands.some((band) => band.lanes > FIRST_LANES) ? MOST_LANES : FIRST_LANES,
    };
  };
  let [asking, curves] = ["", /** @type {Promise<void> | null} */ (null)];
  const refresh = async () => {
    if (asking !== JSON.stringify(question())) patience.abort();
    if (isAsking) return;
    isAsking = true;
    for (let last = ""; !signal.aborted && answered !== JSON.stringify(question()); last = asking) {
      [asking, patience] = [JSON.stringify(question()), new AbortController()];
      try {
        const picture = await (asking === last
          ? ask("picture", { ...question(), patient: 1 }, patience.signal)
          : ask("picture", question()));
        const lacking = picture.missing + picture.coarse;
        [scene.picture, answered] = [withStarts(picture), lacking === 0 ? asking : ""];
        if (picture.lacks_curves && !curves)
          curves = ask("curves", { side: scene.side.number }, signal).then(askAgain, () => {});
        report(
          picture.missing
            ? `Still reading: ${count(picture.missing)} blocks of events are not drawn yet`
            : lacking
              ? "Sharpening…"
              : "",
        );
      } catch (error) {
        if (patience.signal.aborted && asking === last) continue;
        report(/** @type {Error} */ (error).message);
        break;
      }
    }
    isAsking = false;
  };
  const askAgain = () => {
    answered = "";
    if (scene.picture?.lacks_curves) refresh();
  };
  return refresh;
};

/** @type {(scene: Scene, signal: AbortSignal, report: (isWaiting: boolean) => void) => () => void} */
const pathFeed = (scene, signal, report) => {
  let [wanted, isAsking, timer] = ["", false, 0];
  const question = () =>
    showsPath(scene.side) ? { side: scene.side.number, ...scene.span, cells: Math.ceil(scene.width / CELL) } : null;
  const fetchPath = async () => {
    const asked = question();
    if (isAsking || !asked) return;
    isAsking = true;
    const path = await ask("path", asked, signal).catch(() => null);
    [scene.path, isAsking] = [showsPath(scene.side) ? path : null, false];
    report(false);
    if (JSON.stringify(asked) !== wanted && !signal.aborted) fetchPath();
  };
  return () => {
    if (wanted === JSON.stringify(question())) return;
    wanted = JSON.stringify(question());
    if (!question()) scene.path = null;
    report(question() !== null && (scene.side.is_large || !scene.path));
    clearTimeout(timer);
    timer = setTimeout(fetchPath, scene.side.is_large ? PATH_DELAY_MS : 0);
  };
};

/** @type {(side: Side, follow: (to: Address) => void, say: (text: string) => void, signal: AbortSignal) => [HTMLInputElement, HTMLElement[]]} */
const searchControls = (side, follow, say, signal) => {
  const box = searchBox("find", isExport ? "Light by name" : "Search by name");
  /** @type {(isBack: boolean) => Promise<void>} */
  const findNext = async (isBack) => {
    if (!box.value || isExport) return;
    const [chosen, { from, to }] = [selectedEvent(side), shownSpan()];
    const question = { side: side.number, text: box.value, ...(isBack && { back: 1 }) };
    say("Searching…");
    try {
      const after = { start: chosen?.start ?? (isBack ? to : from - 1), row: chosen?.row ?? 0 };
      const fromTheEnd = { start: isBack ? side.duration + 1 : -1, row: 0 };
      const found =
        (await ask("search", { ...question, ...after }, signal)) ??
        (await ask("search", { ...question, ...fromTheEnd }, signal));
      say(found ? "" : "No event has that name");
      if (found) follow(found);
    } catch (error) {
      say(/** @type {Error} */ (error).message);
    }
  };
  box.addEventListener("input", () => say(""));
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter") findNext(event.shiftKey);
    if (event.key !== "Escape") return;
    event.preventDefault();
    box.blur();
  });
  const steps = el(
    "span",
    { class: "group" },
    button("Previous", () => findNext(true)),
    button("Next", () => findNext(false)),
  );
  return [box, isExport ? [box] : [box, steps]];
};

/** @type {(side: Side) => string} */
const caveatOf = (side) =>
  [
    isExport &&
      `An overview of ${count(Object.keys(side.rows).length)} of ${count(side.row_count)} rows. lanescope view has every event.`,
    Object.values(side.groups).some((group) => group.clock > 0) && "Processes on clocks of their own each start at 0.",
  ]
    .filter(Boolean)
    .join(" ");

/** @type {MakePane} */
export const timelinePane = (side, signal) => {
  if (side.row_count === 0)
    return { node: el("div", { class: "page" }, note("This recording has no events on a timeline.")) };
  const layout = new Layout(side);
  /** @type {Scene} */
  const scene = {
    side,
    layout,
    span: shownSpan(),
    width: 0,
    height: 0,
    scroll: 0,
    picture: null,
    path: null,
    event: null,
  };
  const [ruler, canvas, labels] = [
    el("canvas"),
    el("canvas", { class: "rows", role: "img", "aria-label": "Timeline" }),
    el("div", { class: "labels" }),
  ];
  const [scroller, panel] = [
    el("div", { class: "scroller" }, labels, canvas),
    el("div", { class: "details", role: "region", "aria-label": "Details" }),
  ];
  const [status, found, pathLabel] = [
    el("span", { class: "note", role: "status" }),
    el("span", { class: "note" }),
    el("div", { class: "path-label" }),
  ];
  let [isDue, labelled, isSettled] = [false, "", false];

  const draw = () => {
    isDue = false;
    const inView = `${scene.scroll} ${scene.height} ${layout.height}`;
    if (inView !== labelled)
      put(labels, ...layout.between(scene.scroll, scene.scroll + scene.height).map((band) => layout.label(band)));
    labelled = inView;
    paintRuler(prepared(ruler, scene.width, RULER_HEIGHT + (showsPath(side) ? PATH_HEIGHT : 0)), scene);
    paintRows(prepared(canvas, scene.width, scene.height), scene);
    if (scene.picture)
      canvas.dispatchEvent(new CustomEvent("drawn", { bubbles: true, detail: { picture: scene.picture, isSettled } }));
  };
  const redraw = () => {
    if (!isDue) requestAnimationFrame(draw);
    isDue = true;
  };
  const rearrange = () => {
    layout.arrange();
    [labels.style.height, labelled] = [`${layout.height}px`, ""];
  };
  const askForPicture = pictureFeed(scene, signal, (text) => {
    if (scene.picture && layout.learn(scene.picture)) rearrange();
    put(status, text || damageNote(scene.picture));
    isSettled = text === "";
    redraw();
  });
  const askForPath = pathFeed(scene, signal, (isWaiting) => {
    const text = isWaiting
      ? "Critical path: working…"
      : !scene.path?.legs.length
        ? "Critical path: none here"
        : "Critical path";
    pathLabel.textContent = showsPath(side) ? text : "";
    redraw();
  });
  const refresh = () => {
    Object.assign(scene, { span: shownSpan(), scroll: scroller.scrollTop, height: scroller.clientHeight });
    scene.width = scroller.clientWidth - labels.offsetWidth;
    if (scene.width <= 0) return;
    askForPicture();
    askForPath();
    redraw();
  };

  /** @type {(row: number) => void} */
  const scrollTo = (row) => {
    layout.uncover(row);
    const band = layout.byRow.get(row);
    if (band && (band.top < scroller.scrollTop || band.top + 24 > scroller.scrollTop + scroller.clientHeight)) {
      scroller.scrollTop = band.top - scroller.clientHeight / 2;
    }
  };
  /** @type {(to: Address) => void} */
  const follow = (to) => {
    if (to.kind in opening.kinds) set(selectEvent(side, to));
    bringIntoView(to);
    scrollTo(to.row);
  };
  const showDetails = onChangeOf(["event", "area", "rows"], () => {
    const [address, area] = isExport ? [] : [selectedEvent(side), selectedArea(side)];
    [scene.event, panel.hidden] = [null, !address && !area];
    if (address) {
      whenAnswered(panel, ask("event", { side: side.number, ...address }, signal), (event) => {
        scene.event = JSON.stringify(selectedEvent(side)) === JSON.stringify(address) ? event : null;
        redraw();
        return eventDetails(side, address, event, follow);
      });
    } else if (area) {
      whenAnswered(panel, ask("statistics", { side: side.number, ...area }, signal), (statistics) =>
        areaDetails(area, statistics),
      );
    }
  });

  const togglePath = () => set({ path: showsPath(side) ? "off" : "on" });
  const [pathButton, checkLayout] = [button("Critical path", togglePath), onChangeOf(layoutKeys(side), rearrange)];
  const [search, searching] = searchControls(side, follow, (text) => put(found, text), signal);
  const help = el(
    "details",
    { class: "help" },
    el("summary", {}, "Keys"),
    facts(KEYS_HELP.map(([keys, job]) => [keys, job])),
  );
  const update = () => {
    checkLayout();
    if (!("dragging" in canvas.dataset)) showDetails();
    pathButton.ariaPressed = String(showsPath(side));
    if (search !== document.activeElement) search.value = get("find") ?? "";
    refresh();
  };
  listenToGestures(canvas, scene, { search, follow, togglePath }, signal);
  ruler.addEventListener("mousemove", (event) =>
    showTip(event, ...(event.offsetY > RULER_HEIGHT ? legAt(scene, event.offsetX) : [])),
  );
  ruler.addEventListener("mouseleave", () => showTip(null));
  scroller.addEventListener("scroll", refresh);
  new ResizeObserver(update).observe(scroller);
  const chosen = selectedEvent(side);
  if (chosen) requestAnimationFrame(() => scrollTo(chosen.row));

  const whole = button("Whole run", () => set({ from: null, to: null }));
  const toolbar = el(
    "div",
    { class: "toolbar" },
    ...searching,
    whole,
    pathButton,
    help,
    found,
    status,
    note(caveatOf(side)),
  );
  return {
    node: el("div", { class: "timeline" }, toolbar, el("div", { class: "ruler" }, pathLabel, ruler), scroller, panel),
    update,
  };
};
