// The maze lab: sends what the user does to the race on the server, and shows each frame.

import { differences, fromAddress, query, toAddress } from "../common/address.js";
import { download, hush, patiently, post, report, say } from "../common/api.js";
import { $, $$, count, setText, slider } from "../common/dom.js";
import { drawCurves } from "./curves.js";
import { Side } from "./side.js";

const SHARED_SLIDERS = {
  alpha: { label: "Step size α", min: 0.05, max: 1, step: 0.05 },
  gamma: { label: "Discount γ", min: 0.5, max: 0.99, step: 0.01 },
  epsilon: { label: "Exploration ε", min: 0, max: 1, step: 0.01 },
  slip: {
    label: "Slippery floor",
    min: 0,
    max: 0.4,
    step: 0.05,
    format: (p) => `${Math.round(100 * p)}%`,
  },
};
const SPEEDS = [1, 2, 5, 10, 20, 60, 120, 200, 400, 1000, 2000, 5000];
const STORY_SPEEDS = { "dyna-maze": 120, "blocking-maze": 200, "shortcut-maze": 400 };
const COMPILING = "Compiling the agents. This takes a few seconds, the first time only.";
const CURVES_EVERY_MS = 120;

const catalogue = await post("catalogue");
const state = { story: "dyna-maze", race: null, frame: null, speed: 0, playing: false };
let queue = Promise.resolve();
let undrawn = false;
let curvesDrawnAt = 0;

// ---- The race on the server

/** Requests go one at a time, in the order that the user acted. */
function enqueue(task) {
  queue = queue.then(task).catch((error) => {
    setPlaying(false);
    if (error.status === 410) return say(error.message, "Start again", restart);
    if (error.status === undefined) return reportError(error);
    if (state.frame) showSetup();
    report(error, reconnect);
  });
  return queue;
}

function receive(frame) {
  state.frame = frame;
  if (!undrawn) requestAnimationFrame(draw);
  undrawn = true;
}

function act(action, body) {
  return enqueue(async () => {
    if (!state.race) return;
    receive(await patiently(COMPILING, post(`races/${state.race}/${action}`, body)));
  });
}

function closeRace() {
  if (state.race) navigator.sendBeacon(`/api/races/${state.race}/close`);
}

async function begin(setup, story = state.story) {
  const { name, frame } = await post("races", setup);
  closeRace();
  hush();
  Object.assign(state, { race: name, story });
  receive(frame);
  showSetup();
}

const restart = (change = (setup) => setup) => enqueue(() => begin(change(state.frame.setup)));
const reconnect = () => (state.frame ? act("advance", { steps: 0 }) : location.reload());

// ---- Playing

function setPlaying(playing) {
  state.playing = playing && Symbol("so that an older loop ends");
  $("#play").classList.toggle("playing", playing);
  setText($("#play span"), playing ? "Pause" : "Play");
  if (playing) play(state.playing);
  else if (state.frame) receive(state.frame);
}

/** At most one request for each screen refresh. It is under way while the last frame is drawn. */
async function play(token) {
  const { ends_at: endsAt } = catalogue.stories[state.story];
  let [owed, before] = [1, performance.now()];
  while (state.playing === token) {
    const stop = state.frame.steps < endsAt ? endsAt : catalogue.max_run_steps;
    const now = performance.now();
    owed += state.speed * Math.min((now - before) / 1000, 0.1);
    before = now;
    const steps = Math.min(
      Math.floor(owed),
      catalogue.max_steps_per_frame,
      stop - state.frame.steps,
    );
    owed %= 1;
    await Promise.all([steps > 0 && act("advance", { steps }), new Promise(requestAnimationFrame)]);
    if (state.frame.steps >= stop && state.playing === token) setPlaying(false);
  }
  if (state.frame.steps >= catalogue.max_run_steps) {
    say(`A race ends after ${count(catalogue.max_run_steps)} steps.`, "Start again", restart);
  }
}

function step() {
  setPlaying(false);
  act("advance", { steps: 1, explain: true });
}

function reset() {
  setPlaying(false);
  restart();
}

function tell(story) {
  setPlaying(false);
  enqueue(async () => {
    state.speed = STORY_SPEEDS[story];
    await begin(catalogue.stories[story].setup, story);
    setPlaying(true);
  });
}

// ---- Showing

function exportNote({ steps, edited_at: edits }) {
  if (!steps) return "Agents, curves, budget and report, once the race begins.";
  if (!edits.length) return "A run folder, with a recipe that reproduces this race.";
  return `Edited after step ${count(edits[0])}, so its recipe will not reproduce this race.`;
}

function writeAddress() {
  const { story, speed, frame } = state;
  toAddress([
    ...differences({ story, speed }, { story: "dyna-maze", speed: STORY_SPEEDS[story] }),
    ...differences(frame.setup, catalogue.stories[story].setup),
  ]);
}

function draw(now) {
  const { frame } = state;
  undrawn = false;
  for (const name in sides) sides[name].show(frame.sides[name], frame.setup.gamma);
  if (!state.playing || now - curvesDrawnAt > CURVES_EVERY_MS) {
    curvesDrawnAt = now;
    drawCurves(frame);
    writeAddress();
  }
  $("#export").disabled = !frame.steps;
  setText($("#export-note"), exportNote(frame));
}

function showSetup() {
  const { story, frame } = state;
  const { setup } = frame;
  const agents = Object.keys(sides).map((name) => catalogue.agents[setup[name].agent]);
  const applies = (setting) =>
    setting === "slip" || agents.some((a) => a.controls.includes(setting));
  Object.keys(sides).forEach((name, index) => {
    sides[name].showSetup(setup[name], frame.sides[name]);
    setText($(`#name-${name}`), `${name.toUpperCase()} · ${agents[index].title}`);
  });
  for (const { setting, input, show } of sliders) {
    input.disabled = !applies(setting);
    show(setup[setting]);
  }
  speed.show(state.speed);
  $("#model").value = setup.model;
  $("#model").parentElement.hidden = !applies("model");
  $("#seed").value = setup.seed;
  for (const text of $$("[data-story]")) text.hidden = text.dataset.story !== story;
  for (const button of $$("#stories button")) button.ariaPressed = button.value === story;
  setText($("#many-seeds"), `dynaloop run ${story}`);
}

// ---- Controls

const side = (name) =>
  new Side(name, catalogue.agents, {
    choose: (agent) => restart((setup) => ({ ...setup, [name]: { ...setup[name], agent } })),
    tune: (changes) => act("tune", { [name]: changes }),
    paint: (cells, mark) => act("paint", { cells, mark }),
  });
const sides = { a: side("a"), b: side("b") };

const sliders = Object.entries(SHARED_SLIDERS).map(([setting, options]) => ({
  setting,
  ...slider(options, (value) => act("tune", { [setting]: value })),
}));
$("#shared").append(...sliders.map(({ root }) => root));

const speed = slider(
  { label: "Speed", stops: SPEEDS, format: (n) => `${count(n)} / s` },
  (value) => {
    state.speed = value;
    if (state.frame) writeAddress();
  },
);
$("#speed").append(speed.root);

for (const setting of ["model", "seed"]) {
  $(`#${setting}`).addEventListener("change", ({ target }) => {
    const { value } = target;
    if (target.reportValidity()) restart((setup) => ({ ...setup, [setting]: value }));
  });
}
for (const button of $$("#stories button")) button.onclick = () => tell(button.value);
$("#play").onclick = () => state.frame && setPlaying(!state.playing);
$("#step").onclick = step;
$("#reset").onclick = () => state.frame && reset();
$("#export").onclick = () => {
  setPlaying(false);
  enqueue(() => download(`races/${state.race}/export`, {}, "maze-race.zip"));
};
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select, #seed"))
    return;
  $(`[aria-keyshortcuts="${CSS.escape(event.key.toUpperCase())}"]`)?.click();
});
addEventListener("pagehide", ({ persisted }) => persisted || closeRace());

enqueue(async () => {
  if (Object.hasOwn(catalogue.stories, query.get("story"))) state.story = query.get("story");
  const { setup } = catalogue.stories[state.story];
  state.speed = SPEEDS.find((n) => n === Number(query.get("speed"))) ?? STORY_SPEEDS[state.story];
  try {
    await begin(fromAddress(setup));
  } catch (error) {
    if (error.status !== 400) throw error;
    await begin(setup);
    say(`This link’s set-up was not used. ${error.message}`);
  }
});
