// Building the page. Strings only ever become text nodes, so a cache's name cannot become markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** @type {(selector: string, within?: ParentNode) => HTMLElement} */
export function find(selector, within = document) {
  const node = within.querySelector(selector);
  if (!(node instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return node;
}

/**
 * Replaces the children that differ, so that focus and selected text survive a refresh.
 * @type {(parent: Element, children: Element[]) => void}
 */
export function fill(parent, children) {
  children.forEach((child, i) => {
    const old = parent.children[i];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
}

/** Leaves text that is the same alone, or a screen reader would say it again. @type {(node: Node, text: string) => void} */
export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @type {(share: number, colour: string) => HTMLElement} */
export function bar(share, colour) {
  const filled = element("span");
  filled.style.width = `${(100 * Math.min(share || 0, 1)).toFixed(1)}%`;
  filled.style.setProperty("--colour", `var(--${colour})`);
  return element("span", { className: "bar" }, filled);
}
