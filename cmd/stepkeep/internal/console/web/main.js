// Picks the view that the address names, and keeps it fresh.
import { CallError, identify, messageOf, takeToken } from "./api.js";
import { byId, h, sync } from "./dom.js";
import { inboxView } from "./inbox.js";
import { listView } from "./list.js";
import { badge, name, updateTimes } from "./words.js";
import { workflowView } from "./workflow.js";

const refreshInterval = 1000;

/** Ends the refreshing of the view that is shown. */
let leave = new AbortController();

function route() {
  takeToken();
  const [path, query] = location.hash.split(/\?(.*)/s);
  const isInbox = path !== "#/workflow" && path !== "#/workflows";
  const makeView = path === "#/workflow" ? workflowView : listView;
  const view = isInbox ? inboxView() : makeView(new URLSearchParams(query));
  const focused = document.activeElement?.id;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  document.title = `${view.title} · Stepkeep`;
  byId("to-inbox").ariaCurrent = isInbox ? "page" : null;
  byId("to-list").ariaCurrent = isInbox ? null : "page";
  byId("main").replaceChildren(view.node);
  const toFocus = (focused && document.getElementById(focused)) || byId("main");
  toFocus.focus({ preventScroll: true });
  leave.abort();
  leave = new AbortController();
  keepFresh(view, leave.signal);
}

/**
 * Refreshes a view, never twice at once, and not while its tab is hidden.
 * @param {View} view
 * @param {AbortSignal} signal
 */
async function keepFresh(view, signal) {
  while (!signal.aborted) {
    const round = new AbortController();
    const due = new Promise((wake) => {
      addEventListener("refresh", wake, { signal: round.signal });
      document.addEventListener("visibilitychange", wake, { signal: round.signal });
    });
    // Report a sidecar that hangs long before the call itself gives up.
    const slow = setTimeout(() => {
      if (!signal.aborted) showTrouble(new CallError(503, "It is slow to answer."));
    }, 5000);
    const trouble = await refresh(view).catch((error) => error);
    clearTimeout(slow);
    if (!signal.aborted) showTrouble(trouble);
    updateTimes();
    const interval = new Promise((wake) => {
      if (!document.hidden) setTimeout(wake, refreshInterval);
    });
    await Promise.race([due, interval]);
    round.abort();
  }
}

/** @param {View} view */
async function refresh(view) {
  const caller = await identify();
  sync(byId("caller"), [
    {
      key: "caller",
      state: caller,
      build: () => h("span", {}, name(caller.name), caller.prefix && [", for ", name(`${caller.prefix}…`)], " ", badge(caller.role)),
    },
  ]);
  await view.refresh();
}

/** @param {unknown} error */
function showTrouble(error) {
  const away = error instanceof CallError && error.status === 503;
  byId("main").classList.toggle("stale", !!error);
  sync(byId("trouble"), [
    !!error && {
      key: "trouble",
      state: messageOf(error),
      build: () => h("p", {}, away && h("strong", {}, "The sidecar is away. This page catches up when it is back. "), messageOf(error)),
    },
  ]);
}

addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const search = document.querySelector("main input[type=search]");
  if (event.key !== "/" || !(search instanceof HTMLElement) || document.activeElement?.closest("input, textarea, dialog")) return;
  event.preventDefault();
  search.focus();
});
route();
