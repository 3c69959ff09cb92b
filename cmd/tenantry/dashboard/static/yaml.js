// Writes YAML, and compares two texts line by line. The hub does all parsing of YAML.

const PLAIN = /^(?!(?:true|false|null|yes|no|on|off|y|n)$)[A-Za-z][\w./-]*$/i;

export function yamlLines(value) {
  if (Array.isArray(value)) {
    return value.flatMap((item) =>
      (isNested(item) ? yamlLines(item) : [scalar(item)]).map(
        (line, index) => (index ? "  " : "- ") + line,
      ),
    );
  }
  return Object.entries(value).flatMap(([key, item]) =>
    isNested(item)
      ? [`${scalar(key)}:`, ...yamlLines(item).map((line) => `  ${line}`)]
      : [`${scalar(key)}: ${scalar(item)}`],
  );
}

const isNested = (value) =>
  value !== null && typeof value === "object" && Object.keys(value).length > 0;
const scalar = (value) =>
  typeof value === "string" && PLAIN.test(value) ? value : JSON.stringify(value);

/** The lines of a diff as `[sign, line]`, found by the longest common subsequence. */
export function difference(before, after) {
  const common = Array.from({ length: before.length + 1 }, () => new Uint16Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      common[i][j] =
        before[i] === after[j]
          ? common[i + 1][j + 1] + 1
          : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const lines = [];
  for (let [i, j] = [0, 0]; i < before.length || j < after.length; ) {
    if (before[i] === after[j]) {
      lines.push([" ", before[i++]]);
      j++;
    } else if (i < before.length && (j === after.length || common[i + 1][j] >= common[i][j + 1])) {
      lines.push(["-", before[i++]]);
    } else {
      lines.push(["+", after[j++]]);
    }
  }
  return lines;
}
