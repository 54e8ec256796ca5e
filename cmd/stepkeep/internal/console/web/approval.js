// Approvals. An approval's ID is bound to one action for good, so approving that ID
// approves exactly what was loaded with it. The page offers to approve only an action that it shows in full.
import { call, may, refusal } from "./api.js";
import { confirm, noteField, opener, show, textBox } from "./dialog.js";
import { escapeUnseen, h } from "./dom.js";
import { diffBlock, fits, layOut, previewLimit, typedValue, valueBlock } from "./value.js";
import { badge, errorPart, name, relative, word, workflowLink } from "./words.js";

/** @type {Record<string, {label: string, yes: string, done: string}>} */
const kinds = {
  question: { label: "question", yes: "Answer", done: "Answered" },
  review: { label: "review", yes: "Accept", done: "Accepted" },
  memory: { label: "memory write", yes: "Approve", done: "Approved" },
};

/** @param {Api.Approval} approval */
function wording(approval) {
  return kinds[word(approval.kind)] ?? { label: "approval", yes: "Approve", done: "Approved" };
}

/** Returns a function that gives the cards of pending approvals, and loads each only once. */
export function approvalCards() {
  /** @type {Map<string, Api.ApprovalDetail>} */
  let loaded = new Map();
  return async (/** @type {Api.Approval[]} */ approvals) => {
    const read = await Promise.all(
      approvals.map(({ approval_id }) => loaded.get(approval_id) ?? call("GetApproval", { approval_id }).catch(refusal)),
    );
    const details = read.filter((detail) => "reply" in detail);
    loaded = new Map(details.map((detail) => [detail.reply.approval.approval_id, detail]));
    return read.map((detail) =>
      "reply" in detail ? { key: detail.reply.approval.approval_id, state: may.decide(), build: () => card(detail) } : errorPart(detail),
    );
  };
}

/** @param {Api.ApprovalDetail} detail */
export function actionBlock({ reply, diff }) {
  const action = reply.action ?? { json: "null" };
  return diff && fits(action) ? diffBlock(diff) : valueBlock(reply.approval.workflow_id, action);
}

/** @param {Api.Approval} approval */
function subject(approval) {
  return [name(approval.step_id), " in ", name(approval.workflow_id)];
}

/** @param {Api.ApprovalDetail} detail */
function card(detail) {
  const { approval } = detail.reply;
  /** @type {Api.Value} */
  const action = detail.reply.action ?? {};
  const { label, yes } = wording(approval);
  const expiry = approval.expire_time && [" · expires ", relative(approval.expire_time)];
  const long = fits(action) && !fits(action, previewLimit);
  return h(
    "article",
    { class: "card" },
    h(
      "header",
      {},
      badge(label, "wait"),
      h("h3", {}, name(approval.step_id), " in ", workflowLink(approval.workflow_id)),
      h("span", { class: "when" }, relative(approval.create_time), expiry),
    ),
    long
      ? h(
          "p",
          {},
          opener("Read it all…", () => show(subject(approval), actionBlock(detail), null)),
        )
      : actionBlock(detail),
    !fits(action) &&
      h("p", {}, "The console cannot approve what it cannot show. Use: ", h("code", {}, `stepkeep approvals ${approval.approval_id}`)),
    may.decide() &&
      h(
        "footer",
        {},
        fits(action) && opener(`${yes}…`, () => approve(detail, label === "question"), "primary"),
        fits(action) && label === "review" && action.json !== undefined && opener("Edit…", () => approve(detail, true)),
        opener("Deny…", () => deny(detail)),
      ),
  );
}

/** @param {Api.ApprovalDetail} detail @param {boolean} withAnswer */
function approve(detail, withAnswer) {
  const { approval, action, schema_json } = detail.reply;
  const { label, yes, done } = wording(approval);
  const isText = label === "question" && JSON.parse(schema_json || "{}")?.type === "string";
  const draft = label === "review" ? escapeUnseen(layOut(action?.json ?? "").join("")) : "";
  confirm({
    title: [`${yes} `, subject(approval)],
    verb: yes,
    body: [
      actionBlock(detail),
      withAnswer &&
        textBox(isText ? "Your answer" : draft ? "The result to use instead, as JSON" : "Your answer, as JSON", "answer", draft),
      withAnswer &&
        !isText &&
        schema_json &&
        h("details", {}, h("summary", {}, "The schema that it must fit"), valueBlock(approval.workflow_id, { json: schema_json })),
      noteField("Reason", "reason"),
      h("p", { class: "muted" }, "The first decision stands, and cannot be taken back."),
    ],
    async act({ reason, answer = "" }) {
      const value = withAnswer ? typedValue(isText ? JSON.stringify(answer) : answer) : undefined;
      await call("DecideApproval", { approval_id: approval.approval_id, decision: "DECISION_APPROVE", reason, answer: value });
      return [`${done} `, subject(approval)];
    },
  });
}

/** @param {Api.ApprovalDetail} detail */
function deny(detail) {
  const { approval } = detail.reply;
  confirm({
    title: ["Deny ", subject(approval)],
    verb: "Deny",
    danger: true,
    body: [
      actionBlock(detail),
      noteField("Reason", "reason"),
      h(
        "p",
        { class: "muted" },
        "The step fails, and this cannot be taken back.",
        wording(approval).label === "review" && " It has already had its effect, which is not undone.",
      ),
    ],
    async act({ reason }) {
      await call("DecideApproval", { approval_id: approval.approval_id, decision: "DECISION_DENY", reason });
      return ["Denied ", subject(approval)];
    },
  });
}
