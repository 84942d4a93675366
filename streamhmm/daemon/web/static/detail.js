// The detail panel of the selected stream.

import {
  renderLineChart, renderProbabilityChart, renderStackedBar, renderStateMarker, renderViterbiChart,
} from "./charts.js";
import { createElement } from "./dom.js";
import {
  formatCount, formatDateTime, formatDuration, formatPercent, formatReading, formatStepCount,
  formatTime,
} from "./format.js";

const MAX_FEATURE_CHARTS = 12;
// With more states than this, the legend and the forecast table show only the probable ones.
const MAX_LISTED_STATES = 12;
const TOP_STATE_COUNT = 5;
const MIN_LEGEND_PROBABILITY = 0.01;
const SECONDS_PER_DAY = 86400;

export function renderBadges(stream) {
  return [
    stream.alerts.map((alertName) => createElement("span.badge.error", alertName)),
    stream.stale && createElement("span.badge.warning", "stale"),
    stream.misfit && createElement("span.badge.warning", "misfit"),
  ];
}

/** `cursorIndex` is the index in `stream.history` under the pointer, or null. */
export function renderDetail(stream, now, cursorIndex, rangeSelector) {
  if (!stream.history.length) {
    return [renderTitle(stream, now), createElement("p.empty", "This stream has no steps yet.")];
  }
  return [
    renderTitle(stream, now),
    renderTimeline(stream, cursorIndex, rangeSelector),
    createElement("div.tables", renderForecastTable(stream), renderAlertTable(stream)),
  ];
}

function renderTitle(stream, now) {
  const labels = Object.entries(stream.labels).map(([name, value]) => `${name}: ${value}`);
  const lastReading = stream.last_reading
    ? `last reading ${formatDuration(now - stream.last_reading)} ago`
    : "no readings yet";
  const metadata = [stream.pipeline, ...labels, `step ${formatCount(stream.step)}`, lastReading];
  const stateIndex = stream.states.indexOf(stream.state);
  return createElement("div.title",
    createElement("div",
      createElement("h2", createElement("bdi", stream.stream), renderBadges(stream)),
      createElement("p.muted", metadata.map((text) => createElement("span.metadata", text)))),
    stateIndex >= 0 && createElement("div.current-state",
      createElement("strong", renderStateMarker(stateIndex), stream.state),
      createElement("p.muted",
        `${formatPercent(stream.posterior[stateIndex])} · for ${formatDuration(now - stream.since)}`)));
}

function formatMostProbableState(distribution, states) {
  if (!distribution) return null;
  const maxProbability = Math.max(...distribution);
  return `${states[distribution.indexOf(maxProbability)]} ${formatPercent(maxProbability)}`;
}

function renderChartRow(name, caption, chart) {
  return createElement("div.chart-row",
    createElement("div.name", createElement("h3", name), createElement("span.muted", caption ?? "–")),
    chart);
}

function renderLegend(states, distribution, caption) {
  const entries = states.map((state, stateIndex) => {
    const probability = distribution?.[stateIndex];
    const isListed = states.length <= MAX_LISTED_STATES || probability > MIN_LEGEND_PROBABILITY;
    return isListed && createElement("li",
      renderStateMarker(stateIndex), state, createElement("span.muted", formatPercent(probability)));
  });
  return createElement("ul.legend", entries, createElement("li.legend-caption.muted", caption));
}

function renderTimeAxis(history, formatTimestamp) {
  const tickLabels = [0, 0.5, 1].map((fraction) => {
    const step = history[Math.round(fraction * (history.length - 1))];
    return createElement("span", formatTimestamp(step.time));
  });
  return createElement("div.axis.muted", tickLabels);
}

function renderTimeline({ history, states, lag, window }, requestedIndex, rangeSelector) {
  const hasCursor = requestedIndex != null;
  const cursorIndex = hasCursor ? Math.min(requestedIndex, history.length - 1) : null;
  const selectedStep = history[cursorIndex ?? history.length - 1];
  const getSeries = (key) => history.map((step) => step[key]);
  const isMultiDay = history.at(-1).time - history[0].time > SECONDS_PER_DAY;
  const formatTimestamp = isMultiDay ? formatDateTime : formatTime;

  const legendCaption = hasCursor
    ? `step ${formatCount(selectedStep.step)} at ${formatTimestamp(selectedStep.time)}`
    : rangeSelector;
  const smoothedCaption = hasCursor
    ? formatMostProbableState(selectedStep.smoothed, states)
    : `lag of ${formatStepCount(lag)}`;
  const features = Object.keys(history.at(-1).readings ?? {});
  const featureCharts = features.slice(0, MAX_FEATURE_CHARTS).map((feature) => {
    const values = history.map((step) => step.readings?.[feature]);
    return renderChartRow(feature, formatReading(selectedStep.readings?.[feature]),
      renderLineChart(values, `Readings of ${feature}`, cursorIndex));
  });
  const unchartedFeatures = features.slice(MAX_FEATURE_CHARTS).map((feature) =>
    createElement("li", feature,
      createElement("span.muted", formatReading(selectedStep.readings?.[feature]))));

  return createElement("div.timeline",
    { tabindex: 0, role: "group", "aria-label": "History. Use the arrow keys to select a step." },
    renderLegend(states, selectedStep.filtered, legendCaption),
    renderChartRow("Filtered", formatMostProbableState(selectedStep.filtered, states),
      renderProbabilityChart(getSeries("filtered"), states, "Filtered probabilities", cursorIndex)),
    lag > 0 && renderChartRow("Smoothed", smoothedCaption,
      renderProbabilityChart(getSeries("smoothed"), states, "Smoothed probabilities", cursorIndex)),
    window > 0 && renderChartRow("Viterbi", selectedStep.viterbi,
      renderViterbiChart(getSeries("viterbi"), states, cursorIndex)),
    featureCharts,
    renderTimeAxis(history, formatTimestamp),
    unchartedFeatures.length > 0 && createElement("ul.legend", unchartedFeatures));
}

/** A horizon is a step count ("10") or a duration ("5m"). */
function formatHorizon(horizon) {
  return `In ${/^\d+$/.test(horizon) ? formatStepCount(Number(horizon)) : horizon}`;
}

function selectTableStates(states, posterior) {
  const stateIndices = [...states.keys()];
  if (states.length <= MAX_LISTED_STATES) return stateIndices;
  return stateIndices.sort((left, right) => posterior[right] - posterior[left]).slice(0, TOP_STATE_COUNT);
}

function sumValues(values) {
  return values.reduce((total, value) => total + value, 0);
}

function renderForecastTable({ states, posterior, forecast, seconds }) {
  const stateIndices = selectTableStates(states, posterior);
  const renderRow = (name, fractions) => createElement("tr",
    createElement("th", { scope: "row" }, name),
    createElement("td.bar-cell", renderStackedBar(fractions, name, states.length)),
    stateIndices.map((stateIndex) => createElement("td", formatPercent(fractions[stateIndex]))));
  const totalSeconds = sumValues(Object.values(seconds));
  const timeFractions = states.map((state) => seconds[state] / totalSeconds);
  const unknownFraction = 1 - sumValues(timeFractions);
  return createElement("div.scrollable", createElement("table.forecast",
    createElement("thead", createElement("tr",
      createElement("th", createElement("h3", "Forecast")),
      createElement("td.bar-cell"),
      stateIndices.map((stateIndex) => createElement("th", states[stateIndex])))),
    createElement("tbody",
      renderRow("Now", posterior),
      forecast.map(({ horizon, probabilities }) => renderRow(formatHorizon(horizon), probabilities))),
    totalSeconds > 0 && createElement("tfoot",
      renderRow(`Past ${formatDuration(totalSeconds)}`, [...timeFractions, unknownFraction]))));
}

function renderAlertTable({ alert_probabilities: probabilities, alerts: firingAlerts }) {
  const rows = Object.entries(probabilities).map(([alertName, probability]) => createElement("tr",
    createElement("th", { scope: "row" }, alertName),
    createElement("td", formatPercent(probability)),
    createElement("td", firingAlerts.includes(alertName)
      ? createElement("span.badge.error", "firing")
      : createElement("span.badge", "inactive"))));
  return rows.length > 0 && createElement("div.scrollable", createElement("table.alerts",
    createElement("thead", createElement("tr",
      createElement("th", { colspan: 3 }, createElement("h3", "Alerts")))),
    createElement("tbody", rows)));
}
