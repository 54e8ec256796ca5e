// Gives a value as ranges of an earlier one, with new bytes between them.
//
// The search moves through the value from one match to the next. After a match it takes short samples of the value, at
// distances that double, and looks for each in a part of the base that doubles too. So the work between two matches is
// in proportion to the bytes that it gets past, and all of it is done by `Buffer.indexOf` and `Buffer.compare`. A sample
// may land far inside a match, which is then grown backwards.

/** The sidecar's limit on the parts of a delta. */
const maxParts = 4096;
/** A sample is longer than the keys and punctuation that every item of a JSON array repeats. */
const sampleBytes = 64;
/** A shorter match saves little, and may lead the search away from where the two values really agree. */
const minMatchBytes = 128;
/** How far the first sample after a match is looked for, on each side of that match's end in the base. */
const minReachBytes = 1 << 10;

/** A range of the base, followed by new bytes. */
export interface Part {
  offset: number;
  length: number;
  data: Buffer;
}

export interface Diff {
  parts: Part[];
  /** The length of all the parts' `data`. */
  newBytes: number;
}

/** A range of the value, from `start`, that is also a range of the base, from `offset`. */
interface Match {
  start: number;
  offset: number;
  length: number;
}

/** Returns how to make `value` from `base`, or undefined if it finds no way with at most `maxNewBytes`. */
export function diff(base: Buffer, value: Buffer, maxNewBytes: number): Diff | undefined {
  const parts: Part[] = [];
  let newBytes = 0;
  let last: Match | undefined = { start: 0, offset: 0, length: 0 };
  while (last) {
    const hasRoom: boolean = parts.length + 1 < maxParts;
    const next: Match | undefined = hasRoom ? nextMatch(base, value, last, maxNewBytes - newBytes) : undefined;
    const data = value.subarray(last.start + last.length, next?.start);
    newBytes += data.length;
    if (newBytes > maxNewBytes) return undefined;
    if (last.length > 0 || data.length > 0) parts.push({ offset: last.offset, length: last.length, data });
    last = next;
  }
  return { parts, newBytes };
}

/** Finds where the two agree again after a match. It gives up once it has looked more than `maxGap` bytes on. */
function nextMatch(base: Buffer, value: Buffer, last: Match, maxGap: number): Match | undefined {
  const from = last.start + last.length;
  const lastGap = value.length - sampleBytes - from;
  if (lastGap < 0) return undefined;
  for (let gap = 0; ; gap = Math.min(2 * gap + sampleBytes, lastGap)) {
    const start = from + gap;
    const sample = value.subarray(start, start + sampleBytes);
    const offset = findNear(base, sample, last.offset + last.length, minReachBytes + 4 * gap);
    if (offset >= 0) {
      const before = sameBefore(base, offset, value, start, Math.min(gap, offset));
      const after = sameAfter(base, offset, value, start);
      const match = { start: start - before, offset: offset - before, length: before + after };
      if (match.length >= minMatchBytes) return match;
    }
    if (gap > maxGap || gap === lastGap) return undefined;
  }
}

/** Returns an offset of the sample within `reach` of `near`, or -1. It looks forwards first, as values keep their order. */
function findNear(base: Buffer, sample: Buffer, near: number, reach: number): number {
  const ahead = base.subarray(0, near + reach).indexOf(sample, near);
  if (ahead >= 0) return ahead;
  return base.subarray(0, near + sample.length).indexOf(sample, Math.max(0, near - reach));
}

/** Counts the equal bytes from `offset` in the base and `start` in the value. */
function sameAfter(base: Buffer, offset: number, value: Buffer, start: number): number {
  const most = Math.min(base.length - offset, value.length - start);
  return runLength(most, (low, high) => base.compare(value, start + low, start + high, offset + low, offset + high));
}

/** Counts the equal bytes just before `offset` in the base and `start` in the value, up to `most`. */
function sameBefore(base: Buffer, offset: number, value: Buffer, start: number, most: number): number {
  return runLength(most, (low, high) => base.compare(value, start - high, start - low, offset - high, offset - low));
}

/** Returns the greatest n, up to `most`, for which `compare(0, n)` is 0. It doubles its stride, and then halves it. */
function runLength(most: number, compare: (low: number, high: number) => number): number {
  let low = 0;
  let high = Math.min(minMatchBytes, most);
  while (compare(low, high) === 0) {
    if (high === most) return most;
    low = high;
    high = Math.min(2 * high, most);
  }
  while (high - low > 1) {
    const middle = (low + high) >>> 1;
    if (compare(low, middle) === 0) low = middle;
    else high = middle;
  }
  return low;
}
