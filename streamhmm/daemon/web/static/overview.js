// The summary tiles, the stream list and the list of rejections.
// `buildLink` returns the current URL fragment with some of its parameters changed.

import { renderStackedBar, renderStateMarker } from "./charts.js";
import { renderBadges } from "./detail.js";
import { createElement } from "./dom.js";
import { formatCount, formatDuration, formatPercent } from "./format.js";

export const PAGE_SIZE = 50;

const TILES = [
  { title: "Streams", countKey: "streams", severityClass: "", filter: null },
  { title: "Alerting", countKey: "firing", severityClass: ".error", filter: "firing" },
  { title: "Stale", countKey: "stale", severityClass: ".warning", filter: "stale" },
  { title: "Misfit", countKey: "misfit", severityClass: ".warning", filter: "misfit" },
];

export function sumOverPipelines(status, key) {
  return status.pipelines.reduce((total, pipeline) => total + pipeline[key], 0);
}

export function renderTiles(status, activeFilter, buildLink) {
  return TILES.map(({ title, countKey, severityClass, filter }) => {
    const streamCount = sumOverPipelines(status, countKey);
    return createElement(`a.card.tile${streamCount ? severityClass : ""}`,
      {
        href: buildLink({ only: filter, offset: null }),
        "aria-current": activeFilter === filter && "true",
      },
      createElement("strong", formatCount(streamCount)),
      createElement("span", title));
  });
}

export function renderOptions(defaultLabel, values) {
  return [
    createElement("option", { value: "" }, defaultLabel),
    [...new Set(values)].map((value) => createElement("option", { value }, value)),
  ];
}

export function renderStreamRows(status, streams, selectedStream, buildLink) {
  if (!streams.length) {
    return createElement("p.empty", sumOverPipelines(status, "streams")
      ? "No streams match the filters."
      : "No streams yet. A stream is created when its first reading arrives.");
  }
  return streams.map((stream) => {
    const states = status.pipelines.find(({ name }) => name === stream.pipeline)?.states ?? [];
    const stateIndex = states.indexOf(stream.state);
    const isSelected =
      stream.pipeline === selectedStream?.pipeline && stream.stream === selectedStream?.stream;
    return createElement(`a.row${stream.stale ? ".stale" : ""}`,
      {
        href: buildLink({ in: stream.pipeline, stream: stream.stream }),
        "aria-current": isSelected && "true",
      },
      createElement("bdi.name", stream.stream),
      createElement("span.state", renderStateMarker(stateIndex), stream.state ?? "no data",
        stateIndex >= 0 && createElement("span.muted", formatPercent(stream.posterior[stateIndex]))),
      createElement("span.summary", createElement("span.muted", stream.pipeline), renderBadges(stream)),
      renderStackedBar(stream.posterior ?? [], "Posterior"));
  });
}

export function renderPager(totalCount, offset, buildLink) {
  if (totalCount <= PAGE_SIZE && offset === 0) return null;
  const renderLink = (text, targetOffset, isEnabled) =>
    createElement("a", { href: isEnabled && buildLink({ offset: targetOffset }) }, text);
  const firstRow = formatCount(Math.min(offset + 1, totalCount));
  const lastRow = formatCount(Math.min(offset + PAGE_SIZE, totalCount));
  return [
    renderLink("Previous", Math.max(offset - PAGE_SIZE, 0), offset > 0),
    createElement("span.muted", `${firstRow}–${lastRow} of ${formatCount(totalCount)}`),
    renderLink("Next", offset + PAGE_SIZE, offset + PAGE_SIZE < totalCount),
  ];
}

export function renderRejections(rejections, now) {
  if (!rejections.length) return createElement("p.muted", "None since the daemon started.");
  return rejections.map((rejection) => createElement("div.rejection",
    createElement("span.muted", `${formatDuration(now - rejection.time)} ago`),
    createElement("span",
      createElement(`span.badge.${rejection.rejected ? "error" : "warning"}`,
        rejection.reason.replaceAll("_", " ")),
      createElement("span.muted", ` ${formatCount(rejection.total)} in ${rejection.pipeline}`)),
    createElement("code", rejection.topic),
    createElement("span", rejection.cause)));
}
