// JSON that keeps its numbers as they were written, so that nobody approves a rounded id or amount.

const { rawJSON } = /** @type {{rawJSON?: (source: string) => unknown}} */ (JSON);

/**
 * For each parsed object or array, the digits of the members that JavaScript would write otherwise.
 * The members stay numbers, for whatever counts with them.
 * @type {WeakMap<object, Map<string, unknown>>}
 */
const digits = new WeakMap();

/** @param {string} text */
export function parse(text) {
  if (!rawJSON) throw new Error("this browser is too old to show long numbers exactly");
  /** @this {object} @param {string} key @param {unknown} value @param {{source: string}} [context] */
  const note = function (key, value, context) {
    if (typeof value === "number" && context && String(value) !== context.source) {
      digits.set(this, (digits.get(this) ?? new Map()).set(key, rawJSON(context.source)));
    }
    return value;
  };
  return JSON.parse(text, note);
}

/** @this {object} @param {string} key @param {unknown} value */
function asWritten(key, value) {
  return digits.get(this)?.get(key) ?? value;
}

/**
 * Spells out characters that are invisible or reorder text, which could disguise a call's arguments.
 * @param {unknown} value
 */
export function json(value) {
  const escape = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, asWritten, 2).replace(/\p{Cf}/gu, (found) => found.split("").map(escape).join(""));
}
