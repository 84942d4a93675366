// Entry point: polls the JSON API, and keeps the filters and the selection in the URL fragment.

import { renderDetail } from "./detail.js";
import { createElement, patchChildren } from "./dom.js";
import { formatCount } from "./format.js";
import {
  PAGE_SIZE, renderOptions, renderPager, renderRejections, renderStreamRows, renderTiles,
  sumOverPipelines,
} from "./overview.js";

const FILTER_PARAMETERS = ["search", "pipeline", "state", "only", "offset"];
const CONTROL_IDS = ["search", "pipeline", "state"];
const HISTORY_LENGTHS = [50, 150, 600];
const DEFAULT_HISTORY_LENGTH = 150;
const POLL_INTERVAL_MS = 1000;
const REQUEST_TIMEOUT_MS = 10_000;
const MAX_RATE_SAMPLES = 10;
const MIN_RATE_WINDOW_SECONDS = 0.5;

const wideLayoutQuery = matchMedia("(min-width: 900px)");
const rateSamples = [];
let status;
let selectedStream;
let cursorIndex;
let pollTimer;
// The response to an older refresh is discarded.
let latestRefreshId = 0;

function getElement(id) {
  return document.getElementById(id);
}

function getUrlParameters() {
  return new URLSearchParams(location.hash.slice(1));
}

function getHistoryLength() {
  return Number(getUrlParameters().get("steps")) || DEFAULT_HISTORY_LENGTH;
}

/** Returns the current URL fragment with `changes` applied. A falsy value deletes its parameter. */
function buildLink(changes) {
  const parameters = getUrlParameters();
  for (const [name, value] of Object.entries(changes)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  return `#${parameters}`;
}

/** Returns null for HTTP 404. */
async function fetchJson(path, query = {}) {
  const url = `api/${path}?${new URLSearchParams(query)}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(`api/${path} returned HTTP ${response.status}`);
  return response.json();
}

/** Without a selection, the wide layout shows the first stream of the list. */
async function fetchSelectedStream(parameters, listedStreams) {
  if (parameters.has("stream")) {
    return fetchJson("stream", { pipeline: parameters.get("in"), stream: parameters.get("stream") });
  }
  if (!wideLayoutQuery.matches || !listedStreams.length) return null;
  const { pipeline, stream } = listedStreams[0];
  return fetchJson("stream", { pipeline, stream });
}

function updateHealth(severity, text) {
  patchChildren(getElement("health"), createElement(`span.badge.${severity}`, text));
}

function updateTitle() {
  const firingCount = sumOverPipelines(status, "firing");
  document.title = firingCount ? `(${formatCount(firingCount)}) streamhmm` : "streamhmm";
}

function updateReadingRate() {
  const sample = { time: status.time, readingCount: sumOverPipelines(status, "readings") };
  const wasCounterReset = sample.readingCount < rateSamples.at(-1)?.readingCount;
  if (wasCounterReset) rateSamples.length = 0;
  rateSamples.push(sample);
  if (rateSamples.length > MAX_RATE_SAMPLES) rateSamples.shift();
  const elapsedSeconds = sample.time - rateSamples[0].time;
  const rate = (sample.readingCount - rateSamples[0].readingCount) / elapsedSeconds;
  const rateText = `${rate < 10 ? rate.toFixed(1) : formatCount(rate)} readings/s`;
  patchChildren(getElement("rate"), elapsedSeconds > MIN_RATE_WINDOW_SECONDS && rateText);
}

function updateControls(parameters) {
  const pipelineFilter = parameters.get("pipeline");
  const pipelineNames = status.pipelines.map(({ name }) => name);
  const stateNames = status.pipelines
    .filter(({ name }) => pipelineFilter === null || name === pipelineFilter)
    .flatMap(({ states }) => states);
  patchChildren(getElement("pipeline"), renderOptions("All pipelines", pipelineNames));
  patchChildren(getElement("state"), renderOptions("All states", stateNames));
  for (const id of CONTROL_IDS) {
    const control = getElement(id);
    if (control !== document.activeElement) control.value = parameters.get(id) ?? "";
  }
}

function updateDetail() {
  const emptyText = getUrlParameters().has("stream") ? "Stream not found." : "No stream selected.";
  const rangeLinks = HISTORY_LENGTHS.map((stepCount) => createElement("a.badge",
    {
      href: buildLink({ steps: stepCount }),
      "aria-current": stepCount === getHistoryLength() && "true",
    },
    stepCount));
  patchChildren(getElement("detail"),
    createElement("a.back-link", { href: buildLink({ in: null, stream: null }) }, "‹ All streams"),
    selectedStream
      ? renderDetail(selectedStream, status.time, cursorIndex, ["Steps", rangeLinks])
      : createElement("p.empty", emptyText));
}

async function fetchAndRender(refreshId) {
  const parameters = getUrlParameters();
  const filters = Object.fromEntries(
    [...parameters].filter(([name]) => FILTER_PARAMETERS.includes(name)));
  const [newStatus, streamPage, { rejections }] = await Promise.all([
    fetchJson("status"),
    fetchJson("streams", { ...filters, limit: PAGE_SIZE }),
    fetchJson("rejections"),
  ]);
  const stream = await fetchSelectedStream(parameters, streamPage.streams);
  if (refreshId !== latestRefreshId) return;

  status = newStatus;
  selectedStream = stream && { ...stream, history: stream.history.slice(-getHistoryLength()) };
  document.body.classList.remove("disconnected");
  document.body.classList.toggle("has-selection", parameters.has("stream"));
  updateTitle();
  if (status.ready) updateHealth("success", "Ready");
  else updateHealth("error", `Not ready: ${status.obstacles.join("; ")}`);
  updateReadingRate();
  updateControls(parameters);
  patchChildren(getElement("tiles"), renderTiles(status, parameters.get("only"), buildLink));
  patchChildren(getElement("streams"),
    renderStreamRows(status, streamPage.streams, selectedStream, buildLink));
  patchChildren(getElement("pager"),
    renderPager(streamPage.total, Number(parameters.get("offset")), buildLink));
  patchChildren(getElement("rejections"), renderRejections(rejections, status.time));
  updateDetail();
}

async function refreshPage() {
  latestRefreshId += 1;
  const refreshId = latestRefreshId;
  clearTimeout(pollTimer);
  try {
    await fetchAndRender(refreshId);
  } catch (error) {
    if (refreshId !== latestRefreshId) return;
    document.body.classList.add("disconnected");
    // fetch rejects with a TypeError on a network failure.
    const reason = error instanceof TypeError ? "the daemon is unreachable" : error.message;
    updateHealth("error", `Update failed: ${reason}`);
  }
  if (refreshId === latestRefreshId && !document.hidden) {
    pollTimer = setTimeout(refreshPage, POLL_INTERVAL_MS);
  }
}

/** `index` is an index in the history of the selected stream, or null to hide the cursor. */
function setCursor(index) {
  cursorIndex = index == null ? null : Math.max(0, Math.min(index, selectedStream.history.length - 1));
  if (selectedStream) updateDetail();
}

function handleControlInput({ target: control }) {
  const changes = { [control.id]: control.value, offset: null };
  if (control.id === "pipeline") changes.state = null;
  location.replace(buildLink(changes));
}

function handlePointerMove({ target, clientX }) {
  const bounds = target.closest(".chart-row")?.querySelector(".plot").getBoundingClientRect();
  if (bounds && clientX >= bounds.left) {
    setCursor(Math.floor(((clientX - bounds.left) / bounds.width) * selectedStream.history.length));
  } else {
    setCursor(null);
  }
}

function handleKeyDown({ key, target }) {
  const indexDelta = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (indexDelta && target.matches(".timeline")) {
    setCursor((cursorIndex ?? selectedStream.history.length - 1) + indexDelta);
  }
}

for (const id of CONTROL_IDS) getElement(id).addEventListener("input", handleControlInput);
const detailPanel = getElement("detail");
detailPanel.addEventListener("pointermove", handlePointerMove);
detailPanel.addEventListener("pointerleave", () => setCursor(null));
detailPanel.addEventListener("focusout", () => setCursor(null));
detailPanel.addEventListener("keydown", handleKeyDown);
addEventListener("hashchange", refreshPage);
document.addEventListener("visibilitychange", refreshPage);
refreshPage();
