// Asks the server or, in an exported file, the answers that are in the page.

/** @import { Answers, Opening, Side, Span } from "./types" */

/** @typedef {Span & Pick<Answers, "picture" | "path">} View */
/** Its views go from the closest to the whole run. @type {(Answers & { kernels: Record<string, Answers["kernel"]>, views: View[] }) | null} */
const enclosed = JSON.parse(document.getElementById("answers")?.textContent ?? "null");
/** The token, and a large job's ranks. */
const always = Object.fromEntries(new URLSearchParams(location.search));

export const isExport = enclosed !== null;

/** @type {<Q extends keyof Answers>(question: Q, parameters?: Record<string, string | number>, signal?: AbortSignal) => Promise<Answers[Q]>} */
export const ask = async (question, parameters = {}, signal = undefined) => {
  if (enclosed) {
    // A picture is asked for with margins.
    const slack = (Number(parameters.to) - Number(parameters.from)) / 10;
    const covers = (/** @type {View} */ it) =>
      it.from <= Number(parameters.from) + slack && Number(parameters.to) - slack <= it.to;
    const view = enclosed.views.find(covers) ?? enclosed.views.at(-1);
    return structuredClone({ ...enclosed, ...view, kernel: enclosed.kernels[parameters.key] ?? null }[question]);
  }
  const pairs = Object.entries({ ...always, ...parameters }).map(([key, value]) => [key, String(value)]);
  const response = await fetch(`${question}?${new URLSearchParams(pairs)}`, { signal }).catch((error) => {
    throw signal?.aborted
      ? error
      : new Error("The viewer has ended. Run `lanescope view` again, and open its address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
};

/** @type {Map<number, Promise<Answers["summary"]>>} */
const summaries = new Map();

/** @type {(side: Side) => Promise<Answers["summary"]>} */
export const summaryOf = (side) => {
  const summary = summaries.get(side.number) ?? ask("summary", { side: side.number });
  summaries.set(side.number, summary);
  summary.catch(() => summaries.delete(side.number));
  return summary;
};

/** @type {Opening} */
export const opening = await ask("opening").catch((error) => {
  document.body.append(error.message);
  throw error;
});

/** @type {Side[]} */
export const sides = opening.sides.map((side, number) => ({ ...side, number }));
