// The page's state of a run and its connection to the kernel, shared by all components.

const HEARTBEAT_TIMEOUT_MS = 20_000;
// The kernel sends fewer updates if it receives nothing from the page for 90 seconds.
const KEEPALIVE_INTERVAL_MS = 30_000;
const TONES_BY_ACTIVITY = {
  retry: "warning",
  idle: "waiting",
  waiting: "waiting",
  queued: "waiting",
};

class RunClient {
  bannerElement; // The most recently rendered banner.
  feed = new Map(); // The HTML of each entry by its key, oldest first.
  listeners = new Set();
  unsentInputs = {}; // The kernel's copy of the text in each input field, by its label.

  #model;
  #clockOffsetSeconds; // The kernel's clock minus the browser's.
  #commandError; // The `message` of the last rejected command, and the `stateKey` at that time.
  #finalState;
  #isCommDropped = false;
  #lastHeartbeatMs;
  #lastSendMs;
  #wasClosed = false;

  constructor(model) {
    this.#model = model;
    this.#handleHeartbeat();
    model.on("change:now", () => this.#handleHeartbeat());
    model.on("change:data", () => this.notifyListeners());
    model.on("change:draft", () => this.notifyListeners());
    model.on("change:outputs", () => this.notifyListeners());
    model.on("msg:custom", (message) => this.#handleMessage(message));
    model.on("comm_live_update", () => {
      this.#isCommDropped = true;
      this.notifyListeners();
    });
    this.notifyListeners();
    this.sendMessage({ needs_sync: true });
  }

  /** Send `message` with a unique id, by which the kernel detects a duplicate delivery. */
  sendMessage(message) {
    this.#lastSendMs = Date.now();
    if (!this.#finalState && !this.#isDisconnected && !this.isClosed) {
      this.#model.send({ id: `${Date.now()}${Math.random()}`, ...message });
    }
  }

  /** Execute `commandText` as if it followed `%wad`. */
  sendCommand(commandText) {
    this.#commandError = undefined;
    this.sendMessage({ command: commandText });
  }

  notifyListeners() {
    // The final state is retained, since a connecting page may receive an older state after it.
    if (this.outputs.metadata.form === "summary") {
      this.#finalState ??= { data: this.data, outputs: this.outputs };
    }
    for (const listener of this.listeners) {
      listener();
    }
  }

  /** The result of `build_banner_data` in the kernel. */
  get data() {
    return this.#finalState?.data ?? this.#model.get("data");
  }

  get outputs() {
    return this.#finalState?.outputs ?? this.#model.get("outputs");
  }

  get draftHtml() {
    return this.#model.get("draft");
  }

  /** The notebook's document context. Only JupyterLab and Notebook 7 provide it. */
  get context() {
    return this.#model.widget_manager?.context;
  }

  /** Whether the notebook has been closed in this page. */
  get isClosed() {
    this.#wasClosed ||= Boolean(this.context?.isDisposed || this.#model.widget_manager?.isDisposed);
    return this.#wasClosed;
  }

  get notebookName() {
    return (this.context?.path ?? "").split("/").pop();
  }

  /** Why the last command was rejected, until the mode, budget or deadline changes. */
  get errorMessage() {
    return this.#commandError?.stateKey === this.#stateKey ? this.#commandError.message : "";
  }

  /** The kernel's current time in seconds. */
  get now() {
    return Date.now() / 1000 + this.#clockOffsetSeconds;
  }

  /** One of "running", "paused", "ended", "unresponsive" and "disconnected". */
  get mode() {
    if (this.data.mode === "ended" || !this.#isUnreachable) {
      return this.data.mode;
    }
    return this.#isDisconnected ? "disconnected" : "unresponsive";
  }

  get acceptsCommands() {
    return !this.isClosed && (this.mode === "running" || this.mode === "paused");
  }

  /** Whether the run may still be active, although the kernel may be unresponsive. */
  get mayBeActive() {
    return this.acceptsCommands || (this.mode === "unresponsive" && !this.isClosed);
  }

  get timeLeftText() {
    if (!this.acceptsCommands) {
      return this.mode === "ended" ? "Finished" : "No contact";
    }
    return this.data.deadline ? formatCountdown(this.data.deadline - this.now) : "One turn";
  }

  get statusText() {
    switch (this.mode) {
      case "disconnected":
        return this.outputs.forms.gone["text/plain"];
      case "unresponsive":
        return "Not answering. The kernel may be busy in native code, or the connection may be down.";
      case "paused":
        return `Paused. ${this.data.reason}`;
      case "ended":
        return this.data.reason;
      default:
        return this.#formatActivity();
    }
  }

  /** The value of `data-tone`, by which banner.css selects a colour. */
  get tone() {
    if (this.data.has_failed) {
      return "error";
    }
    if (this.mode !== "running") {
      return this.mode;
    }
    return TONES_BY_ACTIVITY[this.data.activity.kind] ?? "working";
  }

  get #stateKey() {
    return JSON.stringify([this.data.mode, this.data.budget, this.data.deadline]);
  }

  /** Whether the kernel has restarted or shut down. */
  get #isDisconnected() {
    const sessionContext = this.context?.sessionContext;
    return this.#isCommDropped || Boolean(sessionContext && !sessionContext.session?.kernel);
  }

  get #isUnreachable() {
    return this.#isDisconnected || Date.now() - this.#lastHeartbeatMs > HEARTBEAT_TIMEOUT_MS;
  }

  #handleHeartbeat() {
    const wasUnreachable = this.#isUnreachable;
    this.#isCommDropped = false;
    this.#lastHeartbeatMs = Date.now();
    this.#clockOffsetSeconds = this.#model.get("now") - this.#lastHeartbeatMs / 1000;
    if (wasUnreachable || this.#lastHeartbeatMs - this.#lastSendMs > KEEPALIVE_INTERVAL_MS) {
      this.sendMessage({ needs_sync: wasUnreachable });
    }
  }

  #handleMessage(message) {
    if (message.unsent_inputs) {
      this.unsentInputs = message.unsent_inputs;
    }
    if (message.entries) {
      for (const [key, html] of message.entries) {
        this.feed.set(key, html);
      }
      for (const key of [...this.feed.keys()].slice(0, -message.max_entry_count)) {
        this.feed.delete(key);
      }
    }
    if (message.error) {
      this.#commandError = { message: message.error, stateKey: this.#stateKey };
    }
    this.notifyListeners();
  }

  #formatActivity() {
    const { activity, deadline } = this.data;
    const prefix = deadline && this.now > deadline ? "Time is up, wrapping up. " : "";
    if (activity.kind === "retry") {
      if (!activity.until) {
        return activity.detail;
      }
      return `${prefix}Retrying in ${formatDuration(activity.until - this.now)}: ${activity.detail}`;
    }
    if (activity.kind === "idle" && activity.until === deadline) {
      return activity.detail;
    }
    if (activity.until) {
      return `${activity.detail} · next step in ${formatDuration(activity.until - this.now)}`;
    }
    return `${prefix}${activity.detail} · ${formatDuration(this.now - activity.since)}`;
  }
}
