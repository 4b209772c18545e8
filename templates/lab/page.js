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

/**
 * Replaces the element's rows. If the focus was on a link or an input among them, its successor gets it.
 * @param {string} id
 * @param {HTMLElement[]} rows
 */
export function replaceRows(id, rows) {
  /** @param {Element} element */
  const key = (element) => element.getAttribute("href") ?? element.ariaLabel;
  const body = byId(id, HTMLElement);
  const focused = document.activeElement && body.contains(document.activeElement) ? key(document.activeElement) : null;
  body.replaceChildren(...rows);
  const successor = [...body.querySelectorAll("a, input")].find((element) => key(element) === focused);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/**
 * Keeps these fields' values in the browser, and puts back those that it has.
 * @param {Pick<Storage, "getItem" | "setItem">} storage
 * @param {string[]} ids
 */
export function remember(storage, ids) {
  const fields = ids.map((id) => document.getElementById(id));
  for (const field of fields.filter((it) => it instanceof HTMLInputElement || it instanceof HTMLSelectElement)) {
    const [kept, now] = [storage.getItem(field.id), field.value];
    field.value = kept ?? now;
    if (field instanceof HTMLSelectElement && field.selectedIndex < 0) field.value = now;
    field.form?.addEventListener("input", () => storage.setItem(field.id, field.value));
  }
}

/** Unlike localStorage, a cookie is the same on every port, and so outlasts a restart of the lab. */
export const cookies = {
  /** @param {string} key */
  getItem(key) {
    const kept = document.cookie.split("; ").find((cookie) => cookie.startsWith(`echolock-${key}=`));
    return kept === undefined ? null : decodeURIComponent(kept.slice(kept.indexOf("=") + 1));
  },
  /** @type {(key: string, value: string) => void} */
  setItem(key, value) {
    const kept = encodeURIComponent(value.slice(0, 200));
    document.cookie = `echolock-${key}=${kept}; path=/; samesite=strict; max-age=31536000`;
  },
};
