// What the reader has open is kept in the address, so that links, reload and Back all work.
//
//     #view=kernel&kernel=map_64-0a1b2c3d&stage=source
//
// The views know a kernel by its number, but the address has its key, which holds in another run.
// A key that this run lacks is given as `lost`.

function address() {
  const { kernel: key, ...fields } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const kernel = trace.kernels.find((each) => each.key === key);
  return { ...fields, kernel: kernel && String(kernel.number), lost: kernel ? null : key };
}

function link({ lost, kernel, ...fields }) {
  const given = Object.entries({ ...fields, kernel: trace.kernels[kernel]?.key ?? lost }).filter(([, value]) => value !== null && value !== undefined);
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
