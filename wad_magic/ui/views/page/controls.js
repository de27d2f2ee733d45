// The buttons, forms and lists that send commands.

/** Wrap `handler` to ignore a repeated click, which may hit a button that replaced the first. */
function ignoreDoubleClick(handler) {
  return (event) => {
    if (event.detail < 2) {
      handler(event);
    }
  };
}

function createCommandButton(run, label, getCommandText, extraClass = "") {
  const onclick = ignoreDoubleClick(() => run.sendCommand(getCommandText()));
  const properties = { type: "button", class: `wad-button ${extraClass}`, onclick };
  return createElement("button", properties, label);
}

function createRunButtons(run, { canExtend }) {
  function getResumeCommand() {
    const budget = run.data.suggested_budget;
    return budget ? `resume --budget ${budget}` : "resume";
  }

  const extendButton = createCommandButton(run, "+30 min", () => "extend 30m");
  const pauseButton = createCommandButton(run, "Pause", () => "pause");
  const resumeButton = createCommandButton(run, "Resume", getResumeCommand, "wad-primary");
  const stopButton = createCommandButton(run, "Stop", () => "off", "wad-stop");
  const buttons = [extendButton, pauseButton, resumeButton, stopButton];
  const element = createElement("div", { class: "wad-buttons" }, ...buttons);

  function updateElement() {
    const focusedElement = document.activeElement;
    const budget = run.data.suggested_budget;
    element.hidden = !run.acceptsCommands;
    extendButton.hidden = !canExtend || !run.data.deadline;
    setText(resumeButton, budget ? `Raise the budget to $${budget}` : "Resume");
    pauseButton.hidden = run.mode !== "running";
    resumeButton.hidden = run.mode !== "paused";
    if (focusedElement === pauseButton && pauseButton.hidden) {
      resumeButton.focus();
    }
    if (focusedElement === resumeButton && resumeButton.hidden) {
      pauseButton.focus();
    }
  }

  return { element, updateElement };
}

/**
 * Return a form that sends `commandPrefix` followed by the text of its input field.
 *
 * Unsent text outlives the form: the page stores it for the next banner, and the kernel stores it
 * for a reloaded page and for the summary.
 */
function createCommandForm(run, label, commandPrefix, buttonLabel) {
  globalThis.wadUnsentInputs ??= {};
  const storedInputs = globalThis.wadUnsentInputs;
  const key = `${run.outputs.metadata.episode} ${label}`;
  const input = createElement("input", {
    type: "text",
    placeholder: label,
    "aria-label": label,
    oninput: storeInput,
  });

  function storeInput() {
    storedInputs[key] = input.value;
    run.sendMessage({ input: [label, input.value] });
  }

  function restoreInputFromKernel() {
    if (!(key in storedInputs) && run.unsentInputs[label]) {
      storedInputs[key] = run.unsentInputs[label];
      input.value = storedInputs[key];
    }
  }

  function submitCommand(event) {
    event.preventDefault();
    if (!run.acceptsCommands) {
      return;
    }
    if (input.value.trim()) {
      run.sendCommand(`${commandPrefix} ${input.value}`);
    }
    input.value = "";
    storeInput();
  }

  input.value = storedInputs[key] ?? "";
  if (input.value) {
    storeInput(); // The kernel may have restarted, and lost its copy.
  }
  run.listeners.add(restoreInputFromKernel);
  const button = createElement("button", { class: "wad-button" }, buttonLabel);
  return createElement("form", { class: "wad-form", onsubmit: submitCommand }, input, button);
}

/** Create the editable list of rules or guides. `kind` is "rule" or "guide". */
function createSteeringList(run, kind, title) {
  const heading = createElement("span", {}, title);
  const list = createElement("ol");
  const form = createCommandForm(run, `Add a ${kind}`, `${kind} add`, "Add");
  let renderedJson;

  function createItem(text, index) {
    const number = index + 1;
    const onclick = ignoreDoubleClick((event) => {
      event.target.disabled = true; // A second click would delete the next item.
      run.sendCommand(`${kind} del ${number}`);
    });
    const properties = { type: "button", "aria-label": `Delete ${kind} ${number}`, onclick };
    const deleteButton = createElement("button", properties, "×");
    return createElement("li", {}, createElement("span", {}, text), deleteButton);
  }

  function updateElement() {
    const texts = run.data[`${kind}s`];
    const json = JSON.stringify(texts);
    if (json !== renderedJson) {
      renderedJson = json;
      list.replaceChildren(...texts.map(createItem));
    }
  }

  const element = createElement("section", { class: "wad-list" }, heading, list, form);
  return { element, updateElement };
}
