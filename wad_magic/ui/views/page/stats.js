// The banner's statistics: continuations, cost, context, the check and the score.

const CHART_WIDTH_PX = 140;
const CHART_HEIGHT_PX = 30;
const CHART_PADDING_PX = 4;
const MARKER_RADIUS_PX = 3;
const MAX_SCORE_ERROR_LENGTH = 60;

/** Create a progress bar. `setFraction` takes a value from 0 to 1, or null to hide it. */
function createMeter(label) {
  const fill = createElement("div");
  const properties = { class: "wad-meter", role: "progressbar", "aria-label": label };
  const element = createElement("div", properties, fill);

  function setFraction(fraction) {
    element.hidden = fraction === null;
    const percent = Math.min(100, Math.max(0, 100 * fraction)).toFixed(1);
    fill.style.width = `${percent}%`;
    element.setAttribute("aria-valuenow", percent);
  }

  return { element, setFraction };
}

/** Create a labelled statistic, with `graphics` below its value. An empty value hides it. */
function createStat(label, ...graphics) {
  const value = createElement("b");
  const caption = createElement("small");
  const children = [createElement("span", {}, label), value, ...graphics, caption];
  const element = createElement("div", { class: "wad-stat" }, ...children);

  function setValue(valueText, captionText = "", tone = "") {
    element.hidden = !valueText;
    element.dataset.tone = tone;
    setText(value, valueText);
    setText(caption, captionText);
  }

  return { element, setValue };
}

/** Return a function that maps the range of `values` linearly to `sizePx` less the padding. */
function createScale(values, sizePx) {
  const minimum = Math.min(...values);
  const maximum = Math.max(...values);
  return (value) => {
    const fraction = maximum > minimum ? (value - minimum) / (maximum - minimum) : 0.5;
    return CHART_PADDING_PX + (sizePx - 2 * CHART_PADDING_PX) * fraction;
  };
}

/** Draw the score after each turn in `chart`. A point is `[turn, score, isEligible]`. */
function drawScoreChart(chart, points, bestPoint) {
  const turns = points.map(([turn]) => turn);
  const scores = points.map(([, score]) => score);
  const scaleTurn = createScale(turns, CHART_WIDTH_PX);
  const scaleScore = createScale(scores, CHART_HEIGHT_PX);

  function getPosition([turn, score]) {
    return [scaleTurn(turn), CHART_HEIGHT_PX - scaleScore(score)];
  }

  function createMarker(point, className) {
    const [cx, cy] = getPosition(point);
    return createSvgElement("circle", { cx, cy, r: MARKER_RADIUS_PX, class: className });
  }

  const vertices = points.map((point) => getPosition(point).join(","));
  const ineligiblePoints = points.filter(([, , isEligible]) => !isEligible);
  const markers = ineligiblePoints.map((point) => createMarker(point, "wad-ineligible"));
  if (bestPoint) {
    markers.push(createMarker(bestPoint, "wad-best"));
  }
  chart.replaceChildren(createSvgElement("polyline", { points: vertices.join(" ") }), ...markers);
}

function updateContextStat(stat, meter, data) {
  const { context_token_count: tokenCount, context_limit: limit } = data;
  const caption = limit ? `compacts at ${formatTokenCount(limit)}` : "";
  stat.setValue(`${formatTokenCount(tokenCount)} tokens`, caption);
  meter.setFraction(limit ? tokenCount / limit : null);
}

function updateCheckStat(stat, data) {
  if (data.check_passed === null) {
    stat.setValue("");
  } else if (data.check_passed) {
    stat.setValue("✓ passed", "", "success");
  } else {
    stat.setValue("✗ failed", "", "failure");
  }
}

function updateScoreStat(stat, chart, data) {
  let caption = "";
  if (data.score_error) {
    caption = `no score: ${data.score_error.slice(0, MAX_SCORE_ERROR_LENGTH)}`;
  } else if (data.best_point) {
    const [bestTurn] = data.best_point;
    caption = `after turn ${bestTurn}. ${data.best_score_caveat}`;
  }
  const hasScore = data.score_points.length > 0 || Boolean(data.score_error);
  const bestScoreText = data.best_score_text || "none yet";
  stat.setValue(hasScore ? bestScoreText : "", caption);
  drawScoreChart(chart, data.score_points, data.best_point);
}

function createStats(run) {
  const budgetMeter = createMeter("Budget used");
  const contextMeter = createMeter("Context used");
  const chart = createSvgElement("svg", {
    viewBox: `0 0 ${CHART_WIDTH_PX} ${CHART_HEIGHT_PX}`,
    role: "img",
    "aria-label": "Score after each turn",
  });
  const continuationStat = createStat("Continuations");
  const costStat = createStat("Cost", budgetMeter.element);
  const contextStat = createStat("Context", contextMeter.element);
  const checkStat = createStat("Check");
  const scoreStat = createStat("Best score", chart);
  const stats = [continuationStat, costStat, contextStat, checkStat, scoreStat];
  const element = createElement(
    "div",
    { class: "wad-stats" },
    ...stats.map((stat) => stat.element),
  );
  let renderedData;

  function updateElement() {
    const { data } = run;
    if (data === renderedData) {
      return;
    }
    renderedData = data;
    continuationStat.setValue(String(data.continuation_count));
    costStat.setValue(data.cost_text, data.cost_projection);
    budgetMeter.setFraction(data.budget_fraction);
    updateContextStat(contextStat, contextMeter, data);
    updateCheckStat(checkStat, data);
    updateScoreStat(scoreStat, chart, data);
  }

  return { element, updateElement };
}
