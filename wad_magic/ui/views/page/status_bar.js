// The run's status outside its cell: a bar pinned above the notebook, an item in JupyterLab's
// status bar, and a prefix of the page's title. Each is shown only if the frontend supports it.

const TITLE_PREFIX_PATTERN = /^[⏱⏸] [^·]* · /;

function findNotebookPanel(run) {
  if (run.bannerElement?.isConnected) {
    return run.bannerElement.closest(".jp-NotebookPanel");
  }
  const pathLine = `Path: ${run.context?.path}`;
  const tabs = [...document.querySelectorAll(".lm-TabBar-tab")];
  const notebookTab = tabs.find((tab) => tab.title.split("\n").includes(pathLine));
  if (notebookTab) {
    return document.getElementById(notebookTab.dataset.id);
  }
  // Notebook 7 has no tabs, and one notebook in each page.
  return document.body.dataset.notebook ? document.querySelector(".jp-NotebookPanel") : null;
}

function isCurrentPanel(panel) {
  const currentTab = document.querySelector(".lm-TabBar-tab.jp-mod-current");
  return Boolean(panel) && (!currentTab || currentTab.dataset.id === panel.id);
}

/** Prefix the page's title with `label`. An empty `label` removes only a prefix that `run` set. */
function setTitlePrefix(run, label) {
  if (!label && globalThis.wadTitleOwner !== run) {
    return;
  }
  globalThis.wadTitleOwner = label ? run : undefined;
  const baseTitle = document.title.replace(TITLE_PREFIX_PATTERN, "");
  const title = label ? `${label} · ${baseTitle}` : baseTitle;
  if (document.title !== title) {
    document.title = title;
  }
}

function createPinnedBar(run) {
  const timer = createElement("b");
  const indicator = createElement("i", { class: "wad-dot" });
  const status = createElement("span", { class: "wad-bar-activity" });
  const cost = createElement("span");
  const buttons = createRunButtons(run, { canExtend: false });
  const children = ["🔥", timer, indicator, status, cost, buttons.element];
  const element = createElement(
    "div",
    { class: "wad wad-bar", ...SUPPRESS_SHORTCUTS },
    ...children,
  );

  function updateElement() {
    element.dataset.tone = run.errorMessage ? "error" : run.tone;
    setText(timer, run.timeLeftText);
    setText(status, run.errorMessage || run.statusText);
    setText(cost, run.data.cost_text);
    buttons.updateElement();
  }

  return { element, updateElement };
}

/** Return functions that update and remove the bar, the item and the title. */
function createStatusBars(run) {
  const bar = createPinnedBar(run);
  const item = createElement("span", {
    class: "wad-status jp-StatusBar-Item jp-StatusBar-TextItem",
  });

  function removeElements() {
    bar.element.remove();
    item.remove();
    setTitlePrefix(run, "");
  }

  function updateElement() {
    if (!run.mayBeActive) {
      removeElements();
      return;
    }
    let panel;
    if (bar.element.isConnected) {
      panel = bar.element.closest(".jp-NotebookPanel");
    } else {
      panel = findNotebookPanel(run);
      panel?.querySelector(".jp-WindowedPanel")?.prepend(bar.element);
    }
    if (!item.isConnected) {
      document.querySelector("#jp-main-statusbar .jp-StatusBar-Left")?.append(item);
    }
    const suffix = run.mode === "paused" ? " paused" : "";
    const label = `⏱ ${run.timeLeftText}${suffix}`;
    bar.updateElement();
    setText(item, `${label} ${run.notebookName}`);
    setTitlePrefix(run, isCurrentPanel(panel) ? label : "");
  }

  return { updateElement, removeElements };
}
