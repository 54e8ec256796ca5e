// Calls the sidecar, through the console's own server.

/** A call that failed. Its status is that of HTTP, or 0 if the console did not answer. */
export class CallError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Whether the call got no answer, so that it may or may not have taken effect. */
  get unanswered() {
    return this.status === 0 || this.status === 503;
  }
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Returns a refusal as a value, so that one damaged record does not hide the others. It throws any other error.
 * @param {unknown} error
 */
export function refusal(error) {
  if (error instanceof CallError && !error.unanswered) return error;
  throw error;
}

/** Moves the launch token out of the address, into storage that only this host and port can read. */
export function takeToken() {
  const token = /^#token=(\w+)/.exec(location.hash)?.[1];
  if (!token) return;
  localStorage.setItem("token", token);
  history.replaceState(null, "", "#/");
}

/** @param {string} method @param {object} request */
async function post(method, request) {
  const headers = { Authorization: `Bearer ${localStorage.getItem("token")}`, "Content-Type": "application/json" };
  const response = await fetch(`api/${method}`, { method: "POST", headers, body: JSON.stringify(request) }).catch(() => {
    throw new CallError(0, "The console does not answer. Run stepkeep console again, and open its new link.");
  });
  if (!response.ok) {
    const { message } = await response.json();
    throw new CallError(response.status, message);
  }
  return response;
}

/**
 * @template {keyof Api.Calls} Method
 * @param {Method} method
 * @param {Api.Request<Method>} request
 * @returns {Promise<Api.Reply<Method>>}
 */
export async function call(method, request) {
  const response = await post(method, request);
  return response.json();
}

/** @param {string} workflowId @param {Api.BlobRef} blob */
export async function readBlob(workflowId, blob) {
  const response = await post("ReadBlob", { workflow_id: workflowId, blob });
  return response.blob();
}

/** The most pages that one listing reads. It needs a limit, since a filter may leave every page empty. */
const maxPages = 20;

/**
 * Reads pages until it has the wanted number of items.
 * @template {"ListWorkflows" | "ListApprovals"} Method
 * @template Item
 * @param {Method} method
 * @param {Api.Request<Method>} request
 * @param {(page: Api.Reply<Method>) => Item[]} itemsOf
 * @param {number} wanted
 */
export async function list(method, request, itemsOf, wanted, next = "") {
  const items = [];
  const damaged = [];
  for (let pages = 0; pages < maxPages && items.length < wanted; pages++) {
    /** @type {Api.Reply<Method>} */
    const page = await call(method, { ...request, page_size: wanted - items.length, page_token: next });
    items.push(...itemsOf(page));
    damaged.push(...(page.damaged_workflow_ids ?? []));
    next = page.next_page_token;
    if (!next) break;
  }
  return { items, damaged, next };
}

let role = "";

export async function identify() {
  const caller = await call("GetCaller", {});
  role = caller.role;
  return caller;
}

/** Which buttons the page offers to this caller. Only the sidecar enforces the roles. */
export const may = {
  decide: () => role === "admin" || role === "approver",
  steer: () => role === "admin",
};

/**
 * The precondition that lets the sidecar refuse a command which reaches it late.
 * @param {Api.Workflow} workflow
 */
export const seenAs = ({ create_time, sequence }) => ({ create_time, sequence });
