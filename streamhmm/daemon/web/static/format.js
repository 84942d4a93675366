// Formats numbers, timestamps and durations for display.

const TIME_OPTIONS = { hourCycle: "h23" };

export function formatCount(count) {
  return Math.round(count).toLocaleString();
}

export function formatStepCount(stepCount) {
  return `${stepCount} ${stepCount === 1 ? "step" : "steps"}`;
}

export function formatTime(timestamp) {
  return new Date(timestamp * 1000).toLocaleTimeString([], TIME_OPTIONS);
}

export function formatDateTime(timestamp) {
  return new Date(timestamp * 1000).toLocaleString([], TIME_OPTIONS);
}

/** Returns 0% and 100% only for a fraction of exactly 0 or 1. */
export function formatPercent(fraction) {
  if (fraction == null) return "–";
  if (fraction > 0 && fraction < 0.01) return "<1%";
  if (fraction > 0.99 && fraction < 1) return ">99%";
  return `${Math.round(fraction * 100)}%`;
}

export function formatDuration(durationSeconds) {
  const seconds = Math.max(0, Math.floor(durationSeconds));
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  const days = Math.floor(hours / 24);
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  if (minutes) return `${minutes} min ${seconds % 60} s`;
  return `${seconds} s`;
}

export function formatReading(value) {
  if (typeof value !== "number") return String(value ?? "–");
  return Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(5)));
}
