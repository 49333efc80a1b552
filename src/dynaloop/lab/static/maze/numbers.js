// The exact numbers: one step's updates written out, and what an agent knows about one cell.

import { count, element, fixed, plural, span, table } from "../common/dom.js";
import { MOVES, cellOf, moveOf } from "./boards.js";

function place(view, cell) {
  const columns = view.grid[0].length;
  return `(${Math.floor(cell / columns)},\u00a0${cell % columns})`;
}

const pairName = (view, pair) => `${place(view, cellOf(pair))} ${moveOf(pair).name}`;
const change = (update) => Math.abs(update.after - update.before);
const short = (number) => String(Number(number.toPrecision(3)));

function prediction(view, pair) {
  const [cell, chance] = [view.model_view.leads_to[pair], view.model_view.chance[pair]];
  if (cell < 0) return "unknown";
  const outcome = cell === cellOf(pair) ? "stays put" : `leads to ${place(view, cell)}`;
  return chance < 1 ? `${outcome}, ${Math.round(100 * chance)}%` : outcome;
}

function story(view) {
  const { taken, updates } = view.step;
  const changes = updates.filter((update) => update.imagined && change(update) > 1e-9).length;
  const imagined = updates.filter((update) => update.imagined).length;
  const item = (className, title, text) =>
    element("li", {}, element("b", { className }, title), " ", text);
  const landed = place(view, view.cell);
  const move = taken === null ? "Its move" : pairName(view, taken);
  const items = [item("real", "Act.", `${move} ends at ${landed}.`)];
  if (!view.model_view) return [...items, item("", "Learn.", "One update, from that step alone.")];
  const learnt =
    taken === null ? "It counts the outcome." : `That move ${prediction(view, taken)}.`;
  const spent = view.budget.imagined - view.imagined_before;
  const planned =
    spent > imagined
      ? `${plural(spent, "imagined step")}, with ${plural(imagined, "update")} listed here.`
      : `${plural(imagined, "update")}, of which ${count(changes)} changed a value.`;
  return [...items, item("", "Model.", learnt), item("imagined", "Plan.", planned)];
}

function sums(view, gamma) {
  const largestFirst = (one, other) => one.imagined - other.imagined || change(other) - change(one);
  const updates = view.step.updates.toSorted(largestFirst);
  const bonus = (cell) => (updates.some((update) => update.bonus) ? [cell] : []);
  const rows = updates.map((update) => [
    span(
      update.imagined ? "imagined" : "real",
      `${update.imagined ? "○" : "●"} ${pairName(view, update.pair)}`,
    ),
    fixed(update.before, 4),
    `+ ${short(update.step_size)} ×`,
    `(${short(update.reward)}`,
    ...bonus(`${update.bonus < 0 ? "−" : "+"} ${fixed(Math.abs(update.bonus), 4)}`),
    `+ ${gamma} × ${fixed(update.next_value, 4)}`,
    `− ${fixed(update.before, 4)})`,
    element("b", {}, `= ${fixed(update.after, 4)}`),
  ]);
  const columns = ["old Q", "α", "reward", ...bonus("bonus"), "γ × best next Q", "old Q", "new Q"];
  return table(["● real, ○ imagined", ...columns], rows);
}

export function working(view, gamma) {
  const updates = element("div", { className: "scroll", tabIndex: 0 }, sums(view, gamma));
  return [element("ol", {}, ...story(view)), updates];
}

export function cellFacts(view, cell) {
  const rows = MOVES.map(({ name }, action) => {
    const [pair, age] = [4 * cell + action, view.ages[4 * cell + action]];
    const tried = span("real", age < 0 ? "never" : `${plural(age, "step")} ago`);
    const belief = view.model_view ? [span("imagined", prediction(view, pair))] : [];
    return [name, fixed(view.q[pair], 4), tried, ...belief];
  });
  const kind = { "#": "wall", G: "goal", S: "start", ".": "floor" }[view.grid.join("")[cell]];
  const title = element("b", {}, `${place(view, cell)} ${kind}`);
  return table([title, "Q", "last tried", ...(view.model_view ? ["its model says"] : [])], rows);
}
