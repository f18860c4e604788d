// A kernel's source beside its instructions.

/** @import { Instruction, Line, Listing, Tally } from "./types" */
/** @import { Child } from "./dom.js" */
import { bar, button, el, note, put } from "./dom.js";
import { tallyCard } from "./lanes.js";
import { get, set } from "./state.js";
import { count, percent, sourceLine } from "./units.js";

/** A longer listing shows only the instructions with this share, and their neighbours. */
const SHORT_LISTING = 300;
const HOT_SHARE = 0.003;
const NEIGHBOURS = 2;

/** @type {(offset: number | null) => string} */
const hex = (offset) => (offset == null ? "" : offset.toString(16).padStart(4, "0"));

/** @type {(label: string, headings: string[], rows: HTMLElement[]) => HTMLElement} */
const codeTable = (label, headings, rows) => {
  const head = el("tr", {}, ...headings.map((text, at) => el("th", { class: at >= 3 && "text" }, text)));
  const body = el("tbody");
  for (const row of rows) body.append(row);
  return el(
    "div",
    { class: "code", role: "region", "aria-label": label },
    el("table", {}, el("thead", {}, head), body),
  );
};

/** @type {(cells: Child[], isCurrent: boolean, choose: () => void) => HTMLElement} */
const codeRow = (cells, isCurrent, choose) => {
  const row = el(
    "tr",
    { tabindex: 0, "aria-current": isCurrent && "true" },
    ...cells.map((cell, at) => el("td", { class: at >= 3 && "text" }, cell)),
  );
  row.addEventListener("click", choose);
  row.addEventListener("keydown", (event) => event.key === "Enter" && choose());
  return row;
};

/** @type {(text: string) => HTMLElement} */
const gapRow = (text) => el("tr", { class: "gap" }, el("td", { colspan: 5, class: "text" }, text));

/** Keeps a pane where it was, unless that hides what is chosen. @type {(pane: Element, top: number) => void} */
const reveal = (pane, top) => {
  const row = /** @type {HTMLElement | null} */ (pane.querySelector("[aria-current]") ?? pane.querySelector(".lit"));
  const isHidden = row && (row.offsetTop < top + 24 || row.offsetTop > top + pane.clientHeight - 24);
  pane.scrollTop = isHidden ? row.offsetTop - pane.clientHeight / 3 : top;
};

/** Gives its node, and a function that draws it. @type {(listing: Listing) => [HTMLElement, () => void]} */
export const listingView = (listing) => {
  const { instructions, lines, tally: whole } = listing;
  const measure = /** @type {const} */ (["samples", "cycles", "hits"]).find((key) => whole[key]) ?? "samples";
  /** @type {(tally: Tally | null) => number} */
  const share = (tally) => (tally?.[measure] ?? 0) / (whole[measure] || 1);
  /** @type {(tally: Tally | null) => Child[]} */
  const figures = (tally) => [
    share(tally) > 0 && bar(share(tally), percent(share(tally), 1)),
    tally?.mean_lanes?.toFixed(1),
  ];
  /** @type {(it: Instruction) => boolean} */
  const isAwaited = (it) => (it.awaited ?? 0) >= HOT_SHARE * (whole[measure] || 1);
  const [hottest] = instructions.toSorted((a, b) => share(b.tally) - share(a.tally));
  const headings = [measure === "hits" ? "executed" : measure, whole.mean_lanes == null ? "" : "lanes"];
  const node = el("div", { class: "listing" });

  /** @type {(chosen: Line | undefined) => HTMLElement} */
  const source = (chosen) => {
    // The file with most of the time comes first.
    const files = [
      ...Map.groupBy(
        lines.toSorted((a, b) => share(b.tally) - share(a.tally)),
        (line) => line.file,
      ),
    ];
    const rows = files.flatMap(([file, ofFile]) => [
      gapRow(file ?? "(no file)"),
      ...ofFile
        .toSorted((a, b) => a.line - b.line)
        .map((line) => {
          const cells = [...figures(line.tally), String(line.line), line.source];
          return codeRow(cells, line === chosen, () => set({ line: sourceLine(line), at: null }));
        }),
    ]);
    return codeTable("Source", [...headings, "line", "source"], rows);
  };

  /** @type {(line: number, chosen: Instruction | undefined) => HTMLElement} */
  const machineCode = (line, chosen) => {
    const showsAll = instructions.length <= SHORT_LISTING || get("listing") === "all";
    const isHot = instructions.map((it) => share(it.tally) >= HOT_SHARE || it === chosen || isAwaited(it));
    const [rows, shown] = [/** @type {HTMLElement[]} */ ([]), { last: -1 }];
    instructions.forEach((it, at) => {
      if (!showsAll && !isHot.slice(Math.max(0, at - NEIGHBOURS), at + NEIGHBOURS + 1).includes(true)) return;
      if (at > shown.last + 1) rows.push(gapRow(`${count(at - shown.last - 1)} instructions`));
      shown.last = at;
      const remarks = [
        share(it.tally) >= HOT_SHARE && it.tally.stalls?.[0][0],
        share(it.tally) >= HOT_SHARE && it.waits_for != null && `needs the load at ${hex(it.waits_for)}`,
        isAwaited(it) && `awaited for ${count(it.awaited)} ${measure}`,
      ];
      const cells = [
        ...figures(it.tally),
        hex(it.offset),
        it.text ?? "(not disassembled)",
        el("i", {}, remarks.filter(Boolean).join("; ")),
      ];
      const own = it.lines.includes(line) ? lines[line] : lines[it.lines[0]];
      const row = codeRow(cells, it === chosen, () => set({ at, line: own ? sourceLine(own) : null }));
      rows.push(row);
      row.classList.toggle("lit", it.lines.includes(line));
    });
    return codeTable("Instructions", [...headings, "offset", "instruction", ""], rows);
  };

  const draw = () => {
    const named = lines.findIndex((line) => sourceLine(line) === get("line"));
    const line =
      named >= 0 || get("at") ? named : (hottest?.lines.find((at) => lines[at].source) ?? hottest?.lines[0] ?? -1);
    const chosen = get("at") ? instructions[Number(get("at"))] : line < 0 ? hottest : undefined;
    const [tops, hadFocus] = [
      [...node.querySelectorAll(".code")].map((pane) => pane.scrollTop),
      node.contains(document.activeElement),
    ];
    const [tally, showsAll] = [chosen?.tally ?? lines[line]?.tally, get("listing") === "all"];
    const title = chosen ? `${hex(chosen.offset)} ${chosen.text ?? ""}` : lines[line] && sourceLine(lines[line]);
    put(
      node,
      el("div", { class: "beside" }, lines.length > 0 && source(lines[line]), machineCode(line, chosen)),
      note(
        lines.some((it) => it.source === null) &&
          "Some lines' text was not recorded: give lanescope view a --source-dir. ",
        lines.length === 0 && "It has no line table: build it with -lineinfo (NVIDIA) or -g (AMD). ",
        instructions.length < listing.instruction_count &&
          `Only the hottest ${count(instructions.length)} of ${count(listing.instruction_count)} instructions are here. `,
        instructions.length > SHORT_LISTING &&
          button("All instructions", () => set({ listing: showsAll ? null : "all" }), {
            "aria-pressed": String(showsAll),
          }),
      ),
      tally && whole[measure] ? tallyCard(title, tally, listing.resources.lanes) : null,
    );
    for (const [at, pane] of [...node.querySelectorAll(".code")].entries()) reveal(pane, tops[at] ?? 0);
    if (hadFocus)
      /** @type {HTMLElement[]} */ ([...node.querySelectorAll("[aria-current]")])
        .at(-1)
        ?.focus({ preventScroll: true });
  };
  return [node, draw];
};
