// Asks the server or, in an exported file, the answers that are in the page.

/** @import { Answers, Opening, Side } from "./types" */

/** @type {(Answers & { kernels: Record<string, Answers["kernel"]> }) | null} */
const enclosed = JSON.parse(document.getElementById("answers")?.textContent ?? "null");
const token = new URLSearchParams(location.search).get("token") ?? "";

export const isExport = enclosed !== null;

/** @type {<Q extends keyof Answers>(question: Q, parameters?: Record<string, string | number>, signal?: AbortSignal) => Promise<Answers[Q]>} */
export const ask = async (question, parameters = {}, signal = undefined) => {
  if (enclosed) return { ...enclosed, kernel: enclosed.kernels[parameters.key] ?? null }[question];
  const pairs = Object.entries({ ...parameters, token }).map(([key, value]) => [key, String(value)]);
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
export const opening = await ask("opening");

/** @type {Side[]} */
export const sides = opening.sides.map((side, number) => ({ ...side, number }));
