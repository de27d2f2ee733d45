// Formatting durations and counts.

const SHORT_DURATION_LIMIT_SECONDS = 90;

/** Format `seconds` as H:MM:SS, rounded up. */
function formatCountdown(seconds) {
  const totalSeconds = Math.max(0, Math.ceil(seconds));
  const hours = Math.floor(totalSeconds / 3600);
  const minutes = Math.floor(totalSeconds / 60) % 60;
  const padField = (value) => String(value).padStart(2, "0");
  return `${hours}:${padField(minutes)}:${padField(totalSeconds % 60)}`;
}

function formatDuration(seconds) {
  if (seconds < SHORT_DURATION_LIMIT_SECONDS) {
    return `${Math.max(0, Math.round(seconds))} s`;
  }
  return formatCountdown(seconds);
}

function formatTokenCount(count) {
  return count < 1000 ? String(count) : `${Math.round(count / 1000)}k`;
}
