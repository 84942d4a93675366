// Creates and updates DOM elements. Strings always become text nodes, so names cannot inject markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path", "rect", "circle", "line"]);

/** Flattens nested arrays, and drops the null and false that conditional children evaluate to. */
function flattenChildren(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false);
}

/** Usage: createElement("a.row", { href }, ...children). The attribute object is optional. */
export function createElement(selector, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS(SVG_NAMESPACE, tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classNames.length) element.classList.add(...classNames);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...flattenChildren(children));
  return element;
}

/** Updates only the nodes that differ, so that focus, selections and clicks survive a refresh. */
export function patchChildren(parent, ...children) {
  const newNodes = flattenChildren(children)
    .map((child) => (child instanceof Node ? child : new Text(child)));
  newNodes.forEach((newNode, index) => {
    const oldNode = parent.childNodes[index];
    if (!oldNode) {
      parent.append(newNode);
    } else if (oldNode.nodeName !== newNode.nodeName) {
      oldNode.replaceWith(newNode);
    } else if (oldNode instanceof Text) {
      if (oldNode.data !== newNode.data) oldNode.data = newNode.data;
    } else {
      patchElement(oldNode, newNode);
    }
  });
  while (parent.childNodes.length > newNodes.length) parent.lastChild.remove();
}

function patchElement(oldElement, newElement) {
  for (const name of oldElement.getAttributeNames()) {
    if (!newElement.hasAttribute(name)) oldElement.removeAttribute(name);
  }
  for (const { name, value } of newElement.attributes) {
    if (oldElement.getAttribute(name) !== value) oldElement.setAttribute(name, value);
  }
  patchChildren(oldElement, ...newElement.childNodes);
}
