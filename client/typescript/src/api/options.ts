// Options that several parts of the API share.

export interface CallOptions {
  /** Gives up the call, which then throws a `StepkeepError` with the reason `interrupted`. */
  signal?: AbortSignal;
}

/** The options of whatever returns a recorded value. */
export interface ResultOptions {
  /**
   * Cuts this call off. That is recorded, and thrown as a `StepError` named "AbortError", with the code `timeout` or
   * `canceled`. A replay throws it at once, and runs no body.
   */
  signal?: AbortSignal;
  /**
   * Checks the result, since types are gone at run time and other code may have recorded it. If it throws or returns
   * false, the workflow parks with a mismatch.
   */
  validate?: (result: unknown) => unknown;
}
