// Options that several parts of the API share.

export interface CallOptions {
  /** Aborts the call, which then throws a `StepkeepError` with the reason `interrupted`. */
  signal?: AbortSignal;
}

/** The options of every function that returns a recorded value. */
export interface ResultOptions {
  /**
   * Cancels this call. The cancellation is recorded, and thrown as a `StepError` named "AbortError", with the code
   * `timeout` or `canceled`. A replay throws it at once, without running the body.
   */
  signal?: AbortSignal;
  /**
   * Checks the result at run time, since an older version of the code may have recorded it. If this throws or returns
   * false, the workflow parks with a mismatch.
   */
  validate?: (result: unknown) => unknown;
}
