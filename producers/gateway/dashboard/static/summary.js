// The top of the page: the chips, the verdict and the headline figures.

import { byId, el, fill } from "./dom.js";
import { change, duration, fixed, percent, short, whole } from "./format.js";

const STATES = { learning: ["Learning", "good"], "warming up": ["Warming up", "warn"], stuck: ["Stuck", "bad"] };
const GUARDRAIL = { watching: "good", tripped: "bad", idle: "grey", off: "grey" };

/** The colour of a lift: none until its interval leaves zero out. */
export const liftTone = (lift) => (lift?.low > 0 ? "good" : lift?.high < 0 ? "bad" : "");
export const interval = ({ low, high }) => (low === null ? "too early for an interval" : `${change(low)} to ${change(high)}`);

/** Sentences mark commands with backticks. */
const prose = (text) => text.split("`").map((part, n) => (n % 2 ? el("code", part) : part));

const tile = (label, figure, note, tone = "") =>
  el("div.card", el("p.note", label), el(`p.figure.${tone}`, figure), el("p.note", note));

export function drawSummary({ verdict, rollout, trials, pctr, serving, gateway }, now_s) {
  const [title, tone] = STATES[verdict.state];
  document.title = `${title} · slatestream`;
  byId("verdict").className = `card ${tone}`;
  fill(
    byId("verdict"),
    el("h2.dot", title),
    el("p", prose(verdict.reason)),
    el("ul", verdict.notes.map((note) => el("li.dot", prose(note)))),
  );
  fill(
    byId("chips"),
    el(`span.chip.dot.${rollout.mode === "live" ? "good" : "violet"}`, `${rollout.mode} mode`),
    el("span.chip", rollout.holdout ? `${percent(rollout.holdout)} held out` : "no holdout"),
    el(`span.chip.dot.${GUARDRAIL[trials.guardrail]}`, `guardrail ${trials.guardrail}`),
  );
  const lift = trials.lift.reward;
  const noLift = trials.lift.running ? "too few users yet" : "needs a holdout, live";
  const age = serving.published ? `${duration(now_s - serving.published / 1000)} old` : "none published yet";
  fill(
    byId("tiles"),
    tile("Lift in reward per user", change(lift?.lift), lift ? interval(lift) : noLift, liftTone(lift)),
    tile("AUC", fixed(pctr.auc), `${whole(pctr.slates)} slates learned`),
    tile("Click rate", percent(pctr.observed_ctr), `${percent(pctr.predicted_ctr)} predicted`),
    tile("Model", serving.published ? `v${serving.version}` : "–", serving.pinned ? `rolled back, ${age}` : age, serving.pinned ? "warn" : ""),
    tile("Requests a second", short(gateway.requests_per_s), `${whole(gateway.ranked)} ranked`),
    tile("Latency, p99", milliseconds(gateway.latency_ms.p99), `median ${milliseconds(gateway.latency_ms.p50)}`),
  );
}

const milliseconds = (ms) => (ms === null ? "–" : `${short(ms)} ms`);
