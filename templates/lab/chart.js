// A chart of percentages, with steps and dots.

/**
 * @typedef {{x: number, y: number, label?: string}} Point
 * @typedef {object} Chart
 * @property {string} title
 * @property {[number, number]} size
 * @property {[number, number]} range Of x.
 * @property {[number, string][]} ticks
 * @property {Point[]} [steps] Each holds until the next.
 * @property {Point[]} dots
 */

const MARGIN = { left: 38, right: 22, top: 18, bottom: 20 };

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {Chart} chart */
export function draw({ title, size: [width, height], range: [from, to], ticks, steps = [], dots }) {
  const highest = Math.max(100, ...dots.map((dot) => dot.y - 5));
  const step = highest <= 150 ? 25 : highest <= 300 ? 50 : 100 * Math.ceil(highest / 600);
  const top = step * Math.ceil(highest / step);
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  /** @param {number} value */
  const x = (value) => MARGIN.left + ((value - from) / (to - from)) * (right - MARGIN.left);
  /** @param {number} value */
  const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);

  const levels = new Set([...Array.from({ length: top / step + 1 }, (_, index) => index * step), 100]);
  const grid = [...levels].flatMap((level) => [
    shape("line", { x1: MARGIN.left, x2: right, y1: y(level), y2: y(level), class: level === 100 ? "whole" : "" }),
    shape("text", { x: MARGIN.left - 5, y: y(level) + 4, "text-anchor": "end" }, `${level}%`),
  ]);
  const scale = ticks.map(([at, text]) => shape("text", { x: x(at), y: height - 4, "text-anchor": "middle" }, text));
  const line = steps.map((step, index) => (index ? `H${x(step.x)}V${y(step.y)}` : `M${x(step.x)} ${y(step.y)}`));
  const marks = dots.flatMap((dot) => [
    shape("circle", { cx: x(dot.x), cy: y(dot.y), r: 5.5 }),
    shape("text", { x: x(dot.x) + 8, y: y(dot.y) + 4 }, dot.label ?? ""),
  ]);
  const frame = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title };
  return shape("svg", frame, ...grid, ...scale, shape("path", { d: line.join("") }), ...marks);
}
