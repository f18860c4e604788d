// Numbers as the terminal shows them. What was not measured is a dash.

/** @import { Code, Maybe } from "./types" */

/** @type {(value: Maybe | undefined, step: number, units: string[]) => string} */
const scaled = (value, step, units) => {
  if (value == null) return "–";
  let [rest, unit] = [value, 0];
  while (Math.abs(rest) >= 999.5 && unit + 1 < units.length) [rest, unit] = [rest / step, unit + 1];
  const decimals = unit === 0 || Math.abs(rest) >= 99.95 ? 0 : Math.abs(rest) >= 9.995 ? 1 : 2;
  return `${rest.toFixed(decimals)} ${units[unit]}`;
};

/** @type {(ns: Maybe | undefined) => string} */
export const duration = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);

/** @type {(size: Maybe | undefined) => string} */
export const bytes = (size) => scaled(size, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** @type {(number: Maybe | undefined) => string} */
export const count = (number) => (number == null ? "–" : Math.round(number).toLocaleString("en-US"));

/** @type {(part: Maybe | undefined, whole: Maybe | undefined) => string} */
export const percent = (part, whole) => (part == null || !whole ? "–" : `${((100 * part) / whole).toFixed(1)}%`);

/** @type {(value: Maybe | undefined, unit: string) => string} */
export const inUnit = (value, unit) => {
  if (value == null) return "–";
  if (unit === "B") return bytes(value);
  if (unit === "mW") return `${count(value / 1000)} W`;
  if (unit === "%") return `${value.toFixed(1)}%`;
  if (Math.abs(value) < 1000 || unit === "MHz") return `${Number(value.toPrecision(4))} ${unit}`.trim();
  const units = ["", "k", "M", "G", "T", "P"].map((prefix) => prefix + unit);
  return scaled(value, 1000, units);
};

/** A moment, with the digits that tell it from one `step` on. @type {(ns: number, step: number) => string} */
export const moment = (ns, step) => {
  const [unit, power] = ns >= 1e9 || step >= 1e9 ? ["s", 9] : ns >= 1e6 || step >= 1e6 ? ["ms", 6] : ["µs", 3];
  const decimals = Math.min(power, Math.max(0, power - Math.floor(Math.log10(step))));
  const [whole, fraction = ""] = (ns / 10 ** power).toFixed(decimals).split(".");
  return `${whole}${fraction && "."}${fraction.replace(/\d{3}(?=\d)/g, "$&\u2009")} ${unit}`;
};

/** @type {(path: string) => string} */
export const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** Such as `train.py:12`. @type {(code: Pick<Code, "file" | "line">) => string} */
export const sourceLine = ({ file, line }) => baseName(file ?? "") + (file && line != null ? `:${line}` : "");

/** @type {(code: Code) => string} */
export const placeOf = (code) => [sourceLine(code), code.function].filter(Boolean).join(" in ");

/** @type {(key: string) => string} */
export const inWords = (key) => key.replaceAll("_", " ");
