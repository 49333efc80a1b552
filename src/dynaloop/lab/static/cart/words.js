// The result in words and tables.

import { $, count, element, fixed, setText, span, table } from "../common/dom.js";

export const POLICIES = {
  initial: "Doing nothing (zero policy)",
  imagined: "Imagined policy",
  simulator: "Simulator-trained policy",
};
const BUDGET_LINES = {
  imagined: "Imagined learner",
  simulator: "Simulator-trained learner",
  evaluation: "Evaluation",
};
const VERDICT_MEANS = {
  better: "than doing nothing, as measured on the cart",
  worse: "than doing nothing, as measured on the cart",
  "cannot tell": "whether it beats doing nothing",
};
const SETTING_NAMES = {
  horizon: (value) => `horizon ${value}`,
  updates: (value) => `${value} updates`,
  quadratic_drag: (value) => `drag ${value}`,
  collection: (value) => `${value} data`,
  resolution: (value) => (value ? `sensor ${value}` : "exact sensor"),
  fresh_starts: (value) => `${value} fresh starts`,
};

const realSteps = (spent) => spent.real + spent.evaluation;
const cost = (number, digits) => (number < 1e6 ? fixed(number, digits) : number.toExponential(2));

function showOutcome({ verdict, policies, basis, diagnostics }) {
  setText($("#verdict"), verdict);
  setText($("#verdict-means"), VERDICT_MEANS[verdict] ?? "");
  setText($("#promised"), cost(policies.imagined.imagined_cost, 3));
  setText($("#delivered"), cost(policies.imagined.measured_cost, 3));
  setText($("#baseline"), cost(policies.initial.measured_cost, 3));
  setText($("#basis"), basis);
  $("#warnings").hidden = !diagnostics.warnings.length;
  $("#warnings ul").replaceChildren(...diagnostics.warnings.map((text) => element("li", {}, text)));
}

function showBudget(budget) {
  const total = (spent) => realSteps(spent) + spent.imagined;
  const longest = Math.max(...Object.keys(BUDGET_LINES).map((name) => total(budget[name])));
  const lines = Object.entries(BUDGET_LINES).map(([name, title]) => {
    const kinds = { real: realSteps(budget[name]), imagined: budget[name].imagined };
    const [bar, figures] = [element("div", { className: "bar" }), span("row")];
    for (const [kind, steps] of Object.entries(kinds).filter(([kind, n]) => n || kind === "real")) {
      bar.appendChild(span(kind)).style.width = `${(100 * steps) / longest}%`;
      figures.append(element("b", { className: kind }, `${count(steps)} ${kind}`));
    }
    return element("div", {}, element("div", { className: "row spread" }, title, figures), bar);
  });
  $("#budget").replaceChildren(...lines);
  setText(
    $("#display-budget"),
    `This page’s plots and diagnostics took ${count(realSteps(budget.display))} more steps on ` +
      `the cart and ${count(budget.display.imagined)} in the model. They decide nothing.`,
  );
}

function showReference({ summary, details }) {
  const costs = { imagined_cost: "imagined cost", measured_cost: "measured cost" };
  if (summary.held_out) costs.fresh_cost = "measured, fresh starts";
  const policies = Object.entries(summary.policies).map(([name, policy]) => [
    POLICIES[name],
    ...policy.weights.map((weight) => fixed(weight, 6)),
    ...Object.keys(costs).map((key) => cost(policy[key], 6)),
  ]);
  $("#policies").replaceChildren(table(["Policy", "w₁", "w₂", ...Object.values(costs)], policies));

  const counts = Object.entries(summary.budget).map(([name, spent]) => [
    BUDGET_LINES[name] ?? "Display and diagnostics only",
    count(realSteps(spent)),
    count(spent.imagined),
  ]);
  $("#counts").replaceChildren(
    table(["Budget", "calls to the cart", "calls to the model"], counts),
  );

  const { rows, columns, coefficients, standard_errors: errors } = details.model;
  const fitted = rows.map((name, row) => [
    name,
    ...coefficients[row].map(
      (value, column) => `${fixed(value, 6)} ± ${fixed(errors[row][column], 6)}`,
    ),
  ]);
  $("#model").replaceChildren(table(["Model C, ± one standard error", ...columns], fitted));
}

function showComparison(result, pinned) {
  $("#comparison").hidden = !pinned;
  if (!pinned) return;
  const differing = Object.keys(SETTING_NAMES).filter(
    (name) => result.setup[name] !== pinned.setup[name],
  );
  const row = (title, { setup, summary }) => [
    element(
      "b",
      {},
      [title, ...differing.map((name) => SETTING_NAMES[name](setup[name]))].join(" · "),
    ),
    span("imagined", cost(summary.policies.imagined.imagined_cost, 3)),
    span("real", cost(summary.policies.imagined.measured_cost, 3)),
    cost(summary.policies.initial.measured_cost, 3),
    count(summary.budget.imagined.real),
    count(summary.budget.imagined.imagined),
    summary.verdict,
  ];
  const title = differing.length ? "" : "Change a setting and run again";
  const columns = [
    title,
    "promised",
    "delivered",
    "doing nothing",
    "real steps",
    "imagined steps",
    "verdict",
  ];
  $("#comparison .scroll").replaceChildren(
    table(columns, [row("Pinned", pinned), row("Now", result)]),
  );
}

export function showWords(result, pinned) {
  showOutcome(result.summary);
  showComparison(result, pinned);
  showBudget(result.summary.budget);
  showReference(result);
}
