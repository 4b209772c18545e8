// The page's elements, and the server. Text enters the page only as text nodes, never as markup.

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function byId(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new Error(`the page has no ${kind.name} named ${id}`);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} id
 * @param {...(Node | string)} children
 */
export function fill(id, ...children) {
  byId(id, HTMLElement).replaceChildren(...children);
}

/** @param {(Node | string)[]} cells */
export function tableRow(cells) {
  return make("tr", {}, ...cells.map((cell) => make("td", {}, cell)));
}

/**
 * Three digits, or all the whole ones.
 * @param {number} value
 */
export function number(value) {
  return value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}

/**
 * A path is relative, and so carries the token.
 * @param {string} path
 * @param {object} [question]
 * @returns {Promise<unknown>}
 */
export async function ask(path, question) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(question) };
  const response = await fetch(path, question ? post : {}).catch(() => {
    throw new Error("The lab does not answer. Is it still running, and the tunnel open?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Does `work`, and shows why it failed in the element `id`.
 * @param {string} id
 * @param {() => Promise<void>} work
 */
export async function attempt(id, work) {
  try {
    fill(id);
    await work();
  } catch (error) {
    fill(id, error instanceof Error ? error.message : String(error));
  }
}
