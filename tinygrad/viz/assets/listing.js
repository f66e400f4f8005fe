// Code with line numbers: highlighted as highlight.py said, or as the two sides of a rewrite.

const CHUNK_LINES = 100; // the browser lays out only the chunks that are in sight

function numbered(lines) {
  const chunks = [];
  lines.forEach((line, index) => line.setAttribute("data-number", index + 1));
  for (let start = 0; start < lines.length; start += CHUNK_LINES) {
    const isLong = lines.length > CHUNK_LINES;
    chunks.push(html("div", { class: isLong && "chunk" }, lines.slice(start, start + CHUNK_LINES)));
  }
  return html("pre", { class: "listing" }, chunks);
}

function listing({ text, patterns, lines }) {
  return numbered(text.split("\n").map((line, index) => {
    const letters = Array.from(line); // Python counts code points
    let start = 0;
    return html("div", { class: "line" }, patterns[lines[index]].map(([name, length]) => {
      const token = letters.slice(start, (start += length)).join("");
      return name ? html("span", { class: name }, token) : token;
    }));
  }));
}

// `text`, with the lines that `other` lacks marked. A value that was only renumbered is no change.
function sideOfChange(text, other, mark) {
  const essence = (line) => line.replace(/(%|\bv)\d+/g, "%");
  const unmatched = new Map();
  for (const line of other.split("\n").map(essence)) unmatched.set(line, (unmatched.get(line) ?? 0) + 1);
  return numbered(text.split("\n").map((line) => {
    const left = unmatched.get(essence(line)) ?? 0;
    unmatched.set(essence(line), left - 1);
    return html("div", { class: left > 0 ? "line" : `line ${mark}` }, line);
  }));
}
