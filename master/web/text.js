// Writes numbers, times and messages as people read them.

/** Sorts pi-2 before pi-10. */
export const ORDER = new Intl.Collator("en", { numeric: true });

const HOUR = new Intl.DateTimeFormat("en-GB", { hour: "2-digit", minute: "2-digit" });
const DAY = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" });

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** As in "1 board" or "2 boards". @param {number} number @param {string} noun */
export const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** The time of day in the browser's zone, with the date unless it is today. @param {string | number} time */
export function when(time) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return String(time);
  return (date.toDateString() === new Date().toDateString() ? HOUR : DAY).format(date);
}

/** Rewrites quantities such as 898010Mi, and times. @param {string} text */
export const readable = (text) =>
  text.replace(/\b\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g, when).replace(/(?<![\w=/-])(\d{4,})([KMG])i\b/g, (_, number, unit) => size(number * 1024 ** (1 + "KMG".indexOf(unit))));

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
