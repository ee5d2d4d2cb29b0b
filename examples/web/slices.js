// @ts-check
// The order of slice files, from their names.

/** @param {string} name */
export const stem = (name) => name.replace(/\.\w+$/, "");

/**
 * Sorts files by the numbers that `pattern` finds in their names.
 * @type {(files: File[], pattern: RegExp) => {files: File[], hasRepeats: boolean, jump?: File[]}}
 */
function sortByNumbers(files, pattern) {
  const names = files.map((file) => {
    const name = stem(file.name).toLowerCase();
    return { file, text: name.replace(pattern, "#"), numbers: (name.match(pattern) ?? []).map(Number) };
  });
  /** @type {(from: typeof names[0], to: typeof names[0]) => number} */
  const distance = (from, to) => to.numbers.map((number, place) => number - from.numbers[place]).find(Boolean) ?? 0;
  names.sort((a, b) => a.text.localeCompare(b.text) || distance(b, a));
  // There is no step between names that differ in more than their numbers.
  const steps = names.slice(1).map((to, index) => (to.text === names[index].text ? distance(names[index], to) : NaN));
  const smallest = steps.reduce((least, step) => (step > 0 ? Math.min(least, step) : least), Infinity);
  const at = steps.findIndex((step) => !(Math.abs(step / smallest - 1) < 1e-6));
  const sorted = names.map((name) => name.file);
  return { files: sorted, hasRepeats: steps.includes(0), jump: at < 0 ? undefined : sorted.slice(at, at + 2) };
}

/**
 * Puts `slice2` before `slice10`. `jump` is the first pair of neighbours whose names do not follow each other.
 * @param {File[]} files
 */
export function sortSlices(files) {
  // z1.25, z1.5 and z1.75 are decimals, but scan1.9 and scan1.10 are counted.
  const [decimal, counted] = [/\d+(\.\d+)?/g, /\d+/g].map((pattern) => sortByNumbers(files, pattern));
  return decimal.jump && (!counted.jump || decimal.hasRepeats) ? counted : decimal;
}
