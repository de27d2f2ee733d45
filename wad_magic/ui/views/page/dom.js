// Helpers that create and update elements.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
// Without these properties, the notebook would handle Enter and letter keys as its shortcuts.
const SUPPRESS_SHORTCUTS = {
  "data-lm-suppress-shortcuts": "true",
  onkeydown: (event) => event.stopPropagation(),
};

/** Create an element. Properties named "on..." become handlers, and the others attributes. */
function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) {
      element[name] = value;
    } else {
      element.setAttribute(name, value);
    }
  }
  element.append(...children);
  return element;
}

function createSvgElement(tag, attributes) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  return element;
}

/** Set the text of `element`, and hide it if `text` is empty. */
function setText(element, text) {
  if (element.textContent !== text) {
    element.textContent = text;
  }
  element.hidden = !text;
}
