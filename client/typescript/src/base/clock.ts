const uptime = process.uptime.bind(process);

/**
 * Returns monotonic time in milliseconds. Unlike `performance.now`, it is the same on every thread, and fake timers
 * leave it alone.
 */
export function clockMs(): number {
  return uptime() * 1000;
}

export function microsSince(startMs: number): bigint {
  return BigInt(Math.max(0, Math.round((clockMs() - startMs) * 1000)));
}
