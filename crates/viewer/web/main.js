// The frame of the page: its tabs, its theme, and a pane for each recording.

/** @import { MakePane, Pane } from "./types" */
import { ask, isExport, opening, sides } from "./backend.js";
import { changesPane } from "./changes.js";
import { isDark } from "./colours.js";
import { button, el, put, showTip } from "./dom.js";
import { flamePane } from "./flame.js";
import { kernelsPane } from "./kernels.js";
import { get, link, onChangeOf, set, viewChanges } from "./state.js";
import { summaryPane } from "./summary.js";
import { timelinePane } from "./timeline.js";

/** @type {Map<string, [string, MakePane | null]>} */
const TABS = new Map([
  ["summary", ["Summary", summaryPane]],
  ["timeline", ["Timeline", timelinePane]],
  ["flame", ["Flame graph", flamePane]],
  ["kernels", ["Kernels", kernelsPane]],
]);
if (sides.length > 1) TABS.set("changes", ["Changes", null]);

// A large recording's summary takes a while, and its timeline does not.
const firstTab = sides.some((side) => side.summary_takes_long) ? "timeline" : "summary";
const [nav, main, prefersDark] = [el("nav"), el("main"), matchMedia("(prefers-color-scheme: dark)")];
const themeButton = button("", () => set({ theme: isDark() ? "light" : "dark" }));
let [panes, life] = [/** @type {Pane[]} */ ([]), new AbortController()];

const applyTheme = () => {
  document.documentElement.dataset.theme = get("theme") ?? (prefersDark.matches ? "dark" : "light");
  themeButton.textContent = isDark() ? "Light" : "Dark";
};

const showTab = () => {
  const tab = TABS.has(get("tab") ?? "") ? (get("tab") ?? "") : firstTab;
  const make = TABS.get(tab)?.[1];
  life.abort();
  life = new AbortController();
  panes = make ? sides.map((side) => make(side, life.signal)) : [changesPane(life.signal)];
  const links = [...TABS].map(([key, [title]]) =>
    Object.assign(link({ tab: key }, title), { ariaCurrent: key === tab ? "page" : null }),
  );
  const framed = panes.map(({ node }, at) =>
    el(
      "div",
      { class: "side" },
      panes.length > 1 && el("h2", { class: "side-name" }, `${"AB"[at]}: ${sides[at].name}`),
      make && tab !== "summary" && sides[at].warnings[0] && el("p", { class: "warning banner" }, sides[at].warnings[0]),
      node,
    ),
  );
  put(nav, ...links);
  put(main, ...framed).className = tab;
};

/** Rows are numbered anew, so the page is loaded again with only its tab and time. @type {(job: { ranks: number, first: string }) => HTMLElement} */
const ranksBox = (job) => {
  const url = new URL(location.href);
  const box = el("input", { value: url.searchParams.get("ranks") ?? job.first, size: 12, disabled: isExport });
  box.addEventListener("change", async () => {
    box.setCustomValidity(
      await ask("opening", { ranks: box.value }).then(
        () => "",
        (error) => error.message,
      ),
    );
    url.searchParams.set("ranks", box.value);
    url.hash = ["tab", "theme", "from", "to"]
      .flatMap((key) => (get(key) ? `${key}=${encodeURIComponent(get(key) ?? "")}` : []))
      .join("&");
    if (box.reportValidity()) location.assign(url);
  });
  const title = "The summary and the kernels' times are of all ranks. The rest is of these.";
  return el("label", { title }, "Ranks ", box, ` of ${job.ranks}`);
};

const job = sides.find((side) => side.job)?.job;
const names = sides.map((side) => side.name).join(" and ");
document.title = `${names} – lanescope`;
document.body.append(
  el(
    "header",
    {},
    el("b", { title: `version ${opening.version}` }, "lanescope"),
    nav,
    el("span", { class: "note", title: names }, names),
    job && ranksBox(job),
    themeButton,
  ),
  main,
);
applyTheme();
const checkTab = onChangeOf(["tab"], showTab);
const updateAll = () => {
  showTip(null);
  applyTheme();
  checkTab();
  for (const pane of panes) pane.update?.();
};
viewChanges.addEventListener("change", updateAll);
prefersDark.addEventListener("change", updateAll);
