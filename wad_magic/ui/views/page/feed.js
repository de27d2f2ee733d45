// The feed of the agent's work. It is the only content set as HTML, which the kernel has escaped.

// A scroll event arrives a frame or more after its gesture, and an automatic scroll in between
// would revert the gesture. Updates are therefore suspended for this long after each gesture.
const GESTURE_TIMEOUT_MS = 700;
const SCROLL_END_TOLERANCE_PX = 24;

/** Keeps `element` scrolled to its end, unless the user has scrolled up. */
class AutoScroller {
  #element;
  #isFollowing = true;
  #lastGestureMs = 0;
  #lastScrollTop = 0;

  constructor(element) {
    this.#element = element;
    const recordGesture = () => {
      this.#lastGestureMs = Date.now();
    };
    for (const eventType of ["wheel", "pointerdown", "touchmove", "keydown"]) {
      element.addEventListener(eventType, recordGesture, { passive: true });
    }
    element.addEventListener("scroll", () => this.#handleScroll());
    // An image changes the height when it loads. Its event does not bubble.
    element.addEventListener("load", () => this.scrollToEnd(), { capture: true });
  }

  get isSuspended() {
    return !this.#isFollowing || Date.now() - this.#lastGestureMs < GESTURE_TIMEOUT_MS;
  }

  scrollToEnd() {
    if (!this.isSuspended) {
      this.#element.scrollTop = this.#element.scrollHeight;
      this.#lastScrollTop = this.#element.scrollTop;
    }
  }

  #handleScroll() {
    const { scrollHeight, scrollTop, clientHeight } = this.#element;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < SCROLL_END_TOLERANCE_PX;
    this.#isFollowing = isAtEnd || (this.#isFollowing && scrollTop >= this.#lastScrollTop);
    this.#lastScrollTop = scrollTop;
  }
}

function createFeed(run) {
  const draft = createElement("div", { class: "wad-text wad-draft" });
  const properties = {
    class: "wad-feed",
    role: "log",
    "aria-live": "off",
    "aria-label": "The agent's work",
    tabindex: 0,
  };
  const element = createElement("div", properties, draft);
  const scroller = new AutoScroller(element);
  const renderedEntries = new Map();
  let renderedDraftHtml;

  function updateElement() {
    if (scroller.isSuspended) {
      return; // Adding or removing entries would move the text that the user is reading.
    }
    removeEvictedEntries(run.feed, renderedEntries);
    let hasChanged = renderEntries(run.feed, renderedEntries, element);
    if (renderedDraftHtml !== run.draftHtml) {
      renderedDraftHtml = run.draftHtml;
      draft.innerHTML = renderedDraftHtml;
      hasChanged = true;
    }
    element.hidden = !run.feed.size && !renderedDraftHtml;
    if (hasChanged) {
      scroller.scrollToEnd();
    }
  }

  return { element, updateElement };
}

function removeEvictedEntries(feed, renderedEntries) {
  for (const [key, { node }] of renderedEntries) {
    if (!feed.has(key)) {
      node.remove();
      renderedEntries.delete(key);
    }
  }
}

/**
 * Render the new and changed entries of `feed` in `container`, and return whether there were any.
 *
 * `renderedEntries` maps each key to its `node` and `html`, and is updated.
 */
function renderEntries(feed, renderedEntries, container) {
  let hasChanged = false;
  let previousNode = null;
  for (const [key, html] of feed) {
    let entry = renderedEntries.get(key);
    if (!entry) {
      entry = { node: createElement("div") };
      renderedEntries.set(key, entry);
      if (previousNode) {
        previousNode.after(entry.node);
      } else {
        container.prepend(entry.node);
      }
    }
    if (entry.html !== html) {
      entry.html = html;
      entry.node.innerHTML = html;
      hasChanged = true;
    }
    previousNode = entry.node;
  }
  return hasChanged;
}
