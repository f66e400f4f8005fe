// What the reader has open is kept in the address, so that links, reload and Back all work.
//
//     #view=kernel&kernel=3&stage=source

const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function link(fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== null && value !== undefined);
  return `#${new URLSearchParams(given)}`;
}

function go(fields) {
  location.hash = link(fields);
}

// Change some fields, with no new entry in the history.
function amend(fields) {
  history.replaceState(null, "", link({ ...address(), ...fields }));
  showAddress();
}

// Browsers limit how often the address may change, so a drag writes it only when it rests.
const REST_MILLISECONDS = 150;
let pendingNote;
function noteInAddress(fields) {
  const before = location.hash;
  clearTimeout(pendingNote);
  pendingNote = setTimeout(() => {
    if (location.hash === before) amend(fields);
  }, REST_MILLISECONDS);
}

// A field as an index below `count`, or null. An address may be mistyped, or from another run.
const indexIn = (field, count) => (/^\d+$/.test(field ?? "") && Number(field) < count ? Number(field) : null);

// A field as `count` finite numbers, or null.
function numbersIn(field, count) {
  const numbers = (field ?? "").split("_").map(Number);
  return numbers.length === count && numbers.every(Number.isFinite) ? numbers : null;
}
