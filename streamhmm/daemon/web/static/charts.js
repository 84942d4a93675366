// Small SVG charts. In a time series, each step is a column of width 1.

import { createElement } from "./dom.js";

// The Okabe-Ito palette, which is distinguishable under the common color vision deficiencies.
const PALETTE = ["#56b4e9", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#0072b2", "#f0e442"];
const UNKNOWN_STATE_COLOR = "#8a919c";
const GOLDEN_ANGLE_DEGREES = 137.5;
const MIN_BAR_FRACTION = 0.001;
const MIN_STACKED_PROBABILITY = 0.002;

/** A negative `stateIndex` is the unknown state. */
function getStateColor(stateIndex) {
  if (stateIndex < 0) return UNKNOWN_STATE_COLOR;
  if (stateIndex < PALETTE.length) return PALETTE[stateIndex];
  const hue = (stateIndex * GOLDEN_ANGLE_DEGREES) % 360;
  const lightness = 40 + (stateIndex % 3) * 12;
  return `hsl(${hue} 45% ${lightness}%)`;
}

function createChart(className, width, label, ...shapes) {
  return createElement(`svg.${className}`,
    { viewBox: `0 0 ${width} 1`, preserveAspectRatio: "none", role: "img", "aria-label": label },
    shapes);
}

function renderCursor(cursorIndex) {
  if (cursorIndex == null) return null;
  const x = cursorIndex + 0.5;
  return createElement("line.cursor", { x1: x, x2: x, y1: 0, y2: 1 });
}

export function renderStateMarker(stateIndex) {
  return createElement("svg.state-marker", { viewBox: "0 0 2 2", "aria-hidden": "true" },
    createElement("circle", { cx: 1, cy: 1, r: 1, fill: getStateColor(stateIndex) }));
}

/** One horizontal bar with a segment per state. `unknownIndex` gets the unknown state's color. */
export function renderStackedBar(fractions, label, unknownIndex = -1) {
  const segments = [];
  let x = 0;
  fractions.forEach((width, stateIndex) => {
    if (width > MIN_BAR_FRACTION) {
      const fill = getStateColor(stateIndex === unknownIndex ? -1 : stateIndex);
      segments.push(createElement("rect", { x, width, height: 1, fill }));
    }
    x += width;
  });
  return createChart("bar", 1, label, segments);
}

/** Stacked state probabilities per step. A step whose distribution is null stays empty. */
export function renderProbabilityChart(distributions, states, label, cursorIndex) {
  const baselines = distributions.map(() => 0);
  const layers = states.map((_, stateIndex) => {
    let pathData = "";
    distributions.forEach((distribution, x) => {
      const probability = distribution?.[stateIndex];
      if (!(probability > MIN_STACKED_PROBABILITY)) return;
      pathData += `M${x} ${(1 - baselines[x]).toFixed(4)}h1v-${probability.toFixed(4)}h-1z`;
      baselines[x] += probability;
    });
    return createElement("path", { d: pathData, fill: getStateColor(stateIndex) });
  });
  return createChart("plot.probability-chart", distributions.length, label,
    layers, renderCursor(cursorIndex));
}

/** `statePath` holds one state name per step. */
export function renderViterbiChart(statePath, states, cursorIndex) {
  const layers = states.map((state, stateIndex) => {
    const pathData = statePath
      .map((pathState, x) => (pathState === state ? `M${x} 0h1v1h-1z` : ""))
      .join("");
    return createElement("path", { d: pathData, fill: getStateColor(stateIndex) });
  });
  return createChart("plot.viterbi-chart", statePath.length, "Viterbi path",
    layers, renderCursor(cursorIndex));
}

/** Maps each categorical value to its index in sorted order. Missing values stay null. */
function toNumericValues(values) {
  const symbols = [...new Set(values.filter((value) => typeof value === "string"))].sort();
  return values.map((value) => {
    if (value == null) return null;
    return typeof value === "string" ? symbols.indexOf(value) : Number(value);
  });
}

/** One feature's value per step. The line has a gap at each missing value. */
export function renderLineChart(values, label, cursorIndex) {
  const numericValues = toNumericValues(values);
  const presentValues = numericValues.filter((value) => value != null);
  const minimum = Math.min(...presentValues);
  const valueRange = Math.max(...presentValues) - minimum;
  const pathData = numericValues.map((value, x) => {
    if (value == null) return "";
    const command = numericValues[x - 1] == null ? "M" : "L";
    const y = valueRange > 0 ? 0.9 - (0.8 * (value - minimum)) / valueRange : 0.5;
    return `${command}${x + 0.5} ${y.toFixed(3)}h0`;
  }).join("");
  return createChart("plot.line-chart", values.length, label,
    createElement("path", { d: pathData }), renderCursor(cursorIndex));
}
