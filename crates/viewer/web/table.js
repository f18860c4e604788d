// A table that sorts by any column, and shows its first rows.

/** @import { Maybe, Top } from "./types" */
/** @import { Child } from "./dom.js" */
import { bar, button, el, put } from "./dom.js";
import { count, percent } from "./units.js";

/**
 * A column that no row has a value in is left out.
 * @template R
 * @typedef {{ title: string, value: (row: R) => Maybe | string | undefined, show: (row: R) => Child, isText?: boolean }} Column
 */

/** @type {<R>(title: string, value: (row: R) => Maybe | undefined, format: (value: Maybe | undefined) => string) => Column<R>} */
export const figure = (title, value, format) => ({ title, value, show: (row) => format(value(row)) });

/** @type {<R>(title: string, value: (row: R) => string | null | undefined, show?: (row: R) => Child) => Column<R>} */
export const words = (title, value, show = value) => ({ title, value, show, isText: true });

/** @type {<R>(value: (row: R) => Maybe | undefined, whole: Maybe) => Column<R>} */
export const shareOf = (value, whole) => ({
  title: "share",
  value: (row) => (whole ? value(row) : null),
  show: (row) => bar((value(row) ?? 0) / (whole ?? 1), percent(value(row), whole)),
});

/** @type {(a: Maybe | string | undefined, b: Maybe | string | undefined) => number} */
const byRank = (a, b) =>
  typeof a === "string" || typeof b === "string" ? String(a).localeCompare(String(b)) : (b ?? -1e300) - (a ?? -1e300);

/**
 * The first column's title is the table's. `null` with no rows.
 * @type {<R>(list: Top<R>, columns: Column<R>[], first?: number, isCurrent?: (row: R) => boolean) => HTMLElement | null}
 */
export const table = (list, allColumns, first = 8, isCurrent = () => false) => {
  if (list.rows.length === 0) return null;
  const columns = allColumns.filter((column, at) => at === 0 || list.rows.some((row) => column.value(row) != null));
  const node = el("section", { class: "table", "aria-label": columns[0].title });
  let [rows, shown, sorter, isReversed] = [list.rows, first, -1, false];
  /** @type {(at: number) => void} */
  const sortBy = (at) => {
    [sorter, isReversed] = [at, sorter === at && !isReversed];
    rows = list.rows.toSorted((a, b) => (isReversed ? -1 : 1) * byRank(columns[at].value(a), columns[at].value(b)));
    draw();
    node.querySelectorAll("button")[at].focus();
  };
  const showMore = () => {
    shown *= 5;
    draw();
  };
  const draw = () => {
    const headings = columns.map(({ title, isText }, at) => {
      const order = sorter === at && (isReversed === Boolean(isText) ? "descending" : "ascending");
      const sort = button(title, () => sortBy(at));
      return el("th", { class: isText && "text", "aria-sort": order }, sort);
    });
    const lines = rows.slice(0, shown).map((row) => {
      const cells = columns.map(({ isText, value, show }) =>
        el("td", { class: isText && "text", title: value(row) }, show(row)),
      );
      return el("tr", { "aria-current": isCurrent(row) && "true" }, ...cells);
    });
    const more = shown < rows.length ? button("Show more", showMore) : "; `--json` has them all";
    put(
      node,
      el("table", {}, el("thead", {}, el("tr", {}, ...headings)), el("tbody", {}, ...lines)),
      lines.length < list.count && el("p", { class: "note" }, `${count(lines.length)} of ${count(list.count)}`, more),
    );
  };
  draw();
  return node;
};
