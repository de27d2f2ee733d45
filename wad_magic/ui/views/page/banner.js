// The banner in a cell's output.

function createBanner(run) {
  const components = [
    createHeader(run),
    createTimeMeter(run),
    createStatusLine(run),
    createTextBlock(
      { class: "wad-warning", role: "alert" },
      () => run.errorMessage || run.data.warning,
    ),
    createStats(run),
    createTextBlock({ class: "wad-jobs" }, () => run.data.job_lines.join("\n")),
    createFeed(run),
    createTextBlock({ class: "wad-text wad-last-reply" }, () => getReplyPreview(run)),
    createMessageForm(run),
    createSteeringLists(run),
  ];
  const properties = {
    class: "wad wad-banner tex2jax_ignore mathjax_ignore",
    "aria-label": "wad run",
    ...SUPPRESS_SHORTCUTS,
  };
  const element = createElement("section", properties, ...components.map(({ element }) => element));

  function updateElement() {
    element.dataset.tone = run.tone;
    for (const component of components) {
      component.updateElement();
    }
    for (const button of element.querySelectorAll(".wad-form button, li button")) {
      button.hidden = !run.acceptsCommands;
    }
  }

  return { element, updateElement };
}

/** Return the agent's last reply if the page has no feed that would show it, or else "". */
function getReplyPreview(run) {
  if (run.feed.size) {
    return "";
  }
  return run.data.last_reply ?? "";
}

/** Create a component that shows the result of `getText`, and is hidden while that is empty. */
function createTextBlock(properties, getText) {
  const element = createElement("div", properties);
  return { element, updateElement: () => setText(element, getText()) };
}

function createHeader(run) {
  const icon = createElement("span", { class: "wad-icon" }, "🔥");
  const timer = createElement("b", { class: "wad-time", role: "timer" });
  const subtitle = createElement("span", { class: "wad-subtitle" });
  const buttons = createRunButtons(run, { canExtend: true });

  function updateElement() {
    const subtitleParts = [run.data.model];
    if (run.acceptsCommands && run.data.deadline_text) {
      subtitleParts.unshift(`until ${run.data.deadline_text}`);
    }
    setText(timer, run.timeLeftText);
    setText(subtitle, subtitleParts.filter(Boolean).join(" · "));
    buttons.updateElement();
  }

  const element = createElement("header", {}, icon, timer, subtitle, buttons.element);
  return { element, updateElement };
}

function createTimeMeter(run) {
  const meter = createMeter("Time used");

  function updateElement() {
    const { start_time: startTime, deadline } = run.data;
    if (run.acceptsCommands && deadline) {
      meter.setFraction((run.now - startTime) / (deadline - startTime));
    } else {
      meter.setFraction(null);
    }
  }

  return { element: meter.element, updateElement };
}

function createStatusLine(run) {
  const indicator = createElement("i", { class: "wad-dot" });
  const status = createElement("span");
  const reportLink = createElement("a", { target: "_blank", rel: "noopener" }, "Open the report");
  const element = createElement("div", { class: "wad-activity" }, indicator, status, reportLink);

  function updateElement() {
    setText(status, run.statusText);
    reportLink.hidden = !run.data.report_url;
    if (run.data.report_url) {
      reportLink.href = run.data.report_url;
    }
  }

  return { element, updateElement };
}

function createMessageForm(run) {
  const element = createCommandForm(run, "Message the agent", "say --", "Send");

  function updateElement() {
    element.hidden = !run.mayBeActive;
  }

  return { element, updateElement };
}

function createSteeringLists(run) {
  const rules = createSteeringList(run, "rule", "Rules");
  const guides = createSteeringList(run, "guide", "Guides");
  const element = createElement("div", { class: "wad-lists" }, rules.element, guides.element);

  function updateElement() {
    element.hidden = !run.mayBeActive;
    rules.updateElement();
    guides.updateElement();
  }

  return { element, updateElement };
}
