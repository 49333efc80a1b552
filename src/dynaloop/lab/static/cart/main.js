// The cart lab: asks the server for an experiment on request, and shows the result.

import { differences, fromAddress, query, toAddress } from "../common/address.js";
import { download, hush, patiently, post, report, say } from "../common/api.js";
import { $, $$, setText, slider } from "../common/dom.js";
import { holdCarts, showCarts } from "./carts.js";
import { showPlots } from "./plots.js";
import { showWords } from "./words.js";

const DEFAULTS = {
  horizon: 5,
  updates: 40,
  quadratic_drag: 0,
  collection: "broad",
  resolution: 0,
  fresh_starts: 0,
};
const STORIES = {
  helps: { setup: DEFAULTS },
  horizons: {
    setup: { ...DEFAULTS, quadratic_drag: 0.6, horizon: 15 },
    pin: { ...DEFAULTS, quadratic_drag: 0.6 },
  },
  misleads: { setup: { ...DEFAULTS, collection: "gentle", resolution: 0.1 } },
};
const SLIDERS = {
  quadratic_drag: {
    label: "Quadratic drag",
    hint: "The straight-line model cannot learn it.",
    min: 0,
    max: 2,
    step: 0.1,
  },
  resolution: {
    label: "Sensor resolution",
    hint: "Recorded positions and speeds are rounded.",
    min: 0,
    max: 0.5,
    step: 0.01,
    format: (r) => (r ? String(r) : "exact"),
  },
  horizon: { label: "Horizon", hint: "Steps imagined ahead. Errors compound.", min: 1, max: 30 },
  updates: { label: "Updates", hint: "Times that the two weights are improved.", min: 0, max: 40 },
};

const form = $("#setup");
const state = { setup: { ...DEFAULTS }, result: null, pinned: null, asked: 0 };
const same = (one, other) => Object.keys(DEFAULTS).every((name) => one?.[name] === other?.[name]);

function showSetup() {
  const { setup, result, pinned } = state;
  for (const name in sliders) sliders[name].show(setup[name]);
  form.collection.value = setup.collection;
  form.fresh_starts.checked = setup.fresh_starts > 0;
  const outdated = Boolean(result) && !same(setup, result.setup);
  $("#results").classList.toggle("outdated", outdated);
  setText($("#status"), outdated ? "The settings have changed. Run to see their result." : "");
  for (const button of $$(".actions button")) button.disabled = outdated || !result;
  for (const button of $$("#stories button"))
    button.ariaPressed = same(setup, STORIES[button.value].setup);
  const pin = pinned ? [["pin", 1], ...differences(pinned.setup, DEFAULTS, "pin.")] : [];
  toAddress([...differences(setup, DEFAULTS), ...pin]);
}

function showResult() {
  const { result, pinned } = state;
  $("#results").hidden = false;
  showWords(result, pinned);
  showCarts(result, pinned);
  showPlots(result);
  for (const text of $$("[data-story]")) {
    text.hidden = !same(result.setup, STORIES[text.dataset.story].setup);
  }
  const changes = differences(result.setup, DEFAULTS).map(
    ([name, value]) => ` --set ${name}=${value}`,
  );
  setText($("#command"), `dynaloop run cart${changes.join("")}`);
  showSetup();
}

/** The result, with the set-up as the server understood it. */
async function compute(setup) {
  const result = await patiently("Running the experiment…", post("cart", setup));
  const understood = Object.keys(DEFAULTS).map((name) => [name, result.summary.recipe[name]]);
  return { ...result, setup: Object.fromEntries(understood) };
}

/** Of overlapping requests, only the latest is shown. */
async function run(setup, pinned) {
  const asked = ++state.asked;
  holdCarts();
  const results = await Promise.all([compute(setup), pinned]);
  if (asked !== state.asked) return;
  [state.result, state.pinned] = results;
  state.setup = { ...state.result.setup };
  hush();
  showResult();
}

function attempt(task) {
  task().catch((error) => report(error, () => attempt(task)));
}

function change(name, value) {
  state.setup = { ...state.setup, [name]: value };
  showSetup();
}

function pin(result) {
  state.pinned = result;
  showResult();
}

const sliders = {};
for (const [name, options] of Object.entries(SLIDERS)) {
  sliders[name] = slider(options, (value) => change(name, value));
  $(`[data-slider="${name}"]`).append(sliders[name].root);
}
for (const radio of form.collection) radio.onchange = () => change("collection", radio.value);
form.fresh_starts.onchange = ({ target }) => change("fresh_starts", target.checked ? 100 : 0);
form.onsubmit = (event) => {
  event.preventDefault();
  attempt(() => run(state.setup, state.pinned));
};
for (const button of $$("#stories button")) {
  const story = STORIES[button.value];
  button.onclick = () => attempt(() => run(story.setup, story.pin ? compute(story.pin) : null));
}
$("#pin").onclick = () => pin(state.result);
$("#unpin").onclick = () => pin(null);
$("#export").onclick = () => attempt(() => download("cart/export", state.result.setup, "cart.zip"));

showSetup();
attempt(async () => {
  try {
    await run(
      fromAddress(DEFAULTS),
      query.has("pin") ? compute(fromAddress(DEFAULTS, "pin.")) : null,
    );
  } catch (error) {
    if (error.status !== 400) throw error;
    await run(DEFAULTS, null);
    say(`This link’s set-up was not used. ${error.message}`);
  }
});
