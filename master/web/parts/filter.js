// Reads the filter that a person types to find boards.

/** @import { Row } from "../api.js" */

/**
 * Returns a test that every word of the filter must pass. Case does not matter.
 * A word is `key=value`, `key!=value`, `!key`, or else part of a name, a label's key or a label's value.
 * @param {string} text
 * @returns {(node: Row) => boolean}
 */
export function matcher(text) {
  const words = text.toLowerCase().replace(/\s*(!=|==?)\s*/g, "$1").replace(/!\s+/g, "!").split(/[\s,]+/).filter(Boolean);
  const tests = words.map((word) => {
    const [, key, sign, value] = word.match(/^(.+?)(!=|==?)(.*)$/) ?? [];
    return (/** @type {string} */ name, /** @type {Map<string, string>} */ labels) => {
      // Every board has the label ssd, so the word means a board on which it is not false.
      const has = (/** @type {string} */ key) => (labels.get(key) ?? "false") !== "false";
      if (sign) return (labels.get(key) === value) === (sign !== "!=");
      if (word.startsWith("!")) return !has(word.slice(1));
      return name.includes(word) || has(word) || [...labels.values()].includes(word);
    };
  });
  if (tests.length === 0) return () => true;
  return ({ metadata: { name, labels = {} } }) => {
    const lower = new Map(Object.entries(labels).map(([key, value]) => [key.toLowerCase(), value.toLowerCase()]));
    return tests.every((test) => test(name, lower));
  };
}
