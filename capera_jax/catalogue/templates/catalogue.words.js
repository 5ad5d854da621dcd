// Turns what is typed into patterns, which match whole words in their common English forms.

const IRREGULAR = `
  person people, man men, woman women, child children, foot feet, goose geese, mouse mice, ox oxen,
  leaf leaves, calf calves, wolf wolves, shelf shelves, wharf wharves, burn burnt, build built,
  fly flew flown, drive drove driven, ride rode ridden, run ran, swim swam, sit sat, stand stood,
  fall fell fallen, break broke broken, freeze froze frozen, sink sank sunk, grow grew grown,
  hold held, dig dug, lie lying, tie tied tying, go goes going went gone, smoke smoky, fog foggy,
  mist misty, cloud cloudy, rain rainy, snow snowy, sun sunny, ice icy, mud muddy, dust dusty,
  sand sandy, rock rocky, grass grassy, hill hilly, grey gray, harbour harbor, colour color
`.split(",").map((group) => group.trim().split(" "));
const MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec";
// "camera left" is one term, or it would match a camera that is still and a mover that goes left.
const TERM = new RegExp(
  String.raw`(?:camera|moving) (?:left|right|up|down)\b|\d\d? (?:${MONTHS})[a-z]*|[^\s,;]+`, "g");

/** Returns text in lower case, without accents or punctuation, and with spaces around each word. */
function spaced(text) {
  const plain = text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
  const apart = plain.replace(/[^a-z ]+/g, (run) =>
    run.replace(/[^\p{L}\p{M}\p{N}\p{So}\n]/gu, " ").replace(/\n|\d+|[^\p{sc=Latin}\d\s]+/gu, " $& "));
  return ` ${apart} `;
}

/** Returns a word with its regular endings. Spelling keeps "caring" from "car", and "thing" from "the". */
function inflections(base) {
  if (base.length < 3 || !/[aeiouy]/.test(base)) return [base];
  const cut = base.slice(0, -1);
  if (/[^aeiou]y$/.test(base)) return [base, `${cut}ies`, `${cut}ied`, `${base}ing`];
  const forms = [base, /(s|x|z|ch|sh)$/.test(base) ? `${base}es` : `${base}s`];
  if (base.endsWith("o")) forms.push(`${base}es`);
  if (base.endsWith("man")) forms.push(`${base.slice(0, -2)}en`);
  if (/[eo]e$/.test(base)) return [...forms, `${base}ing`];
  let stems = [base];
  if (base.endsWith("e")) stems = /[aeiouy]/.test(cut) ? [cut] : [];
  else if (/^[^aeiou]*[aeiou][^aeiouwxy]$/.test(base)) stems = [base + base.at(-1)];
  else if (/[^aeiou][aeiou][^aeiouwxy]$/.test(base)) stems.push(base + base.at(-1));
  return [...forms, ...stems.flatMap((stem) => [`${stem}ed`, `${stem}ing`])];
}

/** Returns all forms of each word of which this one may be a form. */
function formsOf(word) {
  const stems = [0, 1, 2, 3, 4].map((letters) => word.slice(0, word.length - letters));
  const bases = stems.flatMap((stem) => [stem, `${stem}e`, `${stem}y`, `${stem}an`]);
  const families = [...bases.map(inflections), ...IRREGULAR.map((group) => group.flatMap(inflections))];
  return [...new Set(families.filter((family) => family.includes(word)).flat())];
}

/** Returns the patterns for a term as whole words, and for a term whose last word is only begun. */
function patternsOf(words) {
  const last = words.at(-1);
  // Other scripts may have no spaces, or attach their particles. A long number may be part of a name.
  const isFree = (word) => !/[\p{sc=Latin}\d]/u.test(word) || (words.length === 1 && /^\d{4}/.test(word));
  const whole = words.map((word) => `(?:${formsOf(word).join("|")})`);
  const start = isFree(words[0]) ? "" : " ";
  return {
    last,
    whole: new RegExp(start + whole.join(" +") + (isFree(last) ? "" : " ")),
    begun: new RegExp(start + [...whole.slice(0, -1), last].join(" +")),
  };
}

/** Returns the terms of a query. Words that are joined, as in a file's name, must follow each other. */
function termsOf(query) {
  const terms = query.toLowerCase().replace(/['\u2019]s\b/g, "").match(TERM) ?? [];
  return terms.map((term) => spaced(term).match(/\S+/g)).filter(Boolean).map(patternsOf);
}
