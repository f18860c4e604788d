// Turns the server's call tree into the boxes of a flame graph.

/** @import { Flame, Frame } from "./types" */
import { hashOf } from "./colours.js";

/**
 * `id` comes from the names on the way from the root, so it is the same in another recording.
 * @typedef {{ frame: Frame, times: number[], id: number, parent: Branch | null, children: Map<number, Branch>, isUnderPython: boolean }} Branch
 */
/** Its left edge and its width are shares of 1. @typedef {{ branch: Branch, depth: number, left: number, width: number }} Box */

export const WEIGHTS = ["cpu", "wait", "gpu"];
export const MOST_DEPTH = 400;

/**
 * With `folds`, a run of native frames under Python keeps only its first, which is the function that Python called.
 * @type {(flame: Flame, folds: boolean) => { root: Branch, byId: Map<number, Branch> }}
 */
export const treeOf = ({ frames, nodes, totals }, folds) => {
  const all = { name: "all", short: "all", kind: "marker", place: null, key: null };
  /** @type {Branch} */
  const root = { frame: all, times: totals, id: 0, parent: null, children: new Map(), isUnderPython: false };
  const [branches, byId] = [/** @type {Branch[]} */ ([]), new Map([[0, root]])];
  for (let at = 0; at < nodes.length; at += 5) {
    const [parent, frame] = [branches[nodes[at]] ?? root, frames[nodes[at + 1]]];
    if (folds && parent.isUnderPython && frame.kind === "native" && parent.frame.kind === "native") {
      branches.push(parent);
      continue;
    }
    let branch = parent.children.get(nodes[at + 1]);
    if (!branch) {
      const id = hashOf(`${frame.name};${frame.place}`, parent.id + 1);
      const isUnderPython = parent.isUnderPython || frame.kind === "python";
      branch = { frame, times: [0, 0, 0], id, parent, children: new Map(), isUnderPython };
      parent.children.set(nodes[at + 1], branch);
      byId.set(id, branch);
    }
    branch.times = branch.times.map((ns, weight) => ns + nodes[at + 2 + weight]);
    branches.push(branch);
  }
  return { root, byId };
};

/** The focus and its callers fill the width. @type {(focus: Branch, weight: number, leastWidth: number) => Box[]} */
export const boxesOf = (focus, weight, leastWidth) => {
  /** @type {Branch[]} */
  const callers = [];
  for (let branch = focus.parent; branch; branch = branch.parent) callers.unshift(branch);
  const boxes = [...callers, focus].map((branch, depth) => ({ branch, depth, left: 0, width: 1 }));
  for (let at = callers.length; at < boxes.length && boxes[at].depth < callers.length + MOST_DEPTH; at++) {
    let { left } = boxes[at];
    for (const branch of [...boxes[at].branch.children.values()].sort((a, b) => b.times[weight] - a.times[weight])) {
      const width = branch.times[weight] / focus.times[weight];
      if (!(width >= leastWidth)) break;
      boxes.push({ branch, depth: boxes[at].depth + 1, left, width });
      left += width;
    }
  }
  return boxes;
};

/** @type {(frame: Frame) => string} */
export const labelOf = ({ short, kind, place }) => (kind === "python" && place ? `${short} (${place})` : short);

/** A line's number must match whole. @type {(frame: Frame, text: string) => boolean} */
export const isMatch = (frame, text) =>
  /:\d+$/.test(text)
    ? frame.place === text || frame.short.split(" ")[0] === text
    : [labelOf(frame), frame.name, frame.place ?? ""].some((name) => name.toLowerCase().includes(text.toLowerCase()));

/** The outermost matches, the largest first. @type {(root: Branch, weight: number, text: string) => Branch[]} */
export const matchesOf = (root, weight, text) => {
  const matches = [];
  for (const pending = [...root.children.values()]; pending.length > 0; ) {
    const branch = /** @type {Branch} */ (pending.pop());
    if (!isMatch(branch.frame, text)) pending.push(...branch.children.values());
    else if (branch.times[weight] > 0) matches.push(branch);
  }
  return matches.sort((a, b) => b.times[weight] - a.times[weight]);
};
