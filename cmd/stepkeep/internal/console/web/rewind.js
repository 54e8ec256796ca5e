// Rewinding: pick a checkpoint, see the dry run, and choose for each effect.
import { call, seenAs } from "./api.js";
import { choice, confirm, field, launch, noteField, show } from "./dialog.js";
import { h } from "./dom.js";
import { badge, count, name, word } from "./words.js";

/** @param {string} workflow_id */
export async function rewind(workflow_id) {
  const { checkpoints } = await call("ListCheckpoints", { workflow_id });
  const input = h("input", { name: "checkpoint", required: true, autocomplete: "off", value: String(checkpoints[0]?.number ?? "") });
  const pick = (/** @type {Api.Checkpoint} */ c) =>
    h(
      "label",
      { class: "choice" },
      h("input", { type: "radio", name: "listed", checked: c === checkpoints[0], change: () => (input.value = String(c.number)) }),
      h("span", {}, `${c.number} `, name(c.name), " ", badge(word(c.state))),
    );
  const { form } = show(
    ["Rewind ", name(workflow_id)],
    [
      h("fieldset", { class: "scroll" }, h("legend", {}, "The newest checkpoints"), checkpoints.map(pick)),
      field("The number or name of the one to go back to", input),
    ],
    h("button", { type: "submit", class: "primary" }, "Dry run"),
  );
  const problem = h("p", { class: "callout bad", role: "alert" });
  form.lastElementChild?.before(problem);
  const showProblem = (/** @type {Error} */ error) => problem.replaceChildren(h("span", {}, error.message));
  const submit = () => rewindTo(workflow_id, input.value.trim()).catch(showProblem);
  form.addEventListener("submit", () => launch(submit));
}

/** @param {string} workflow_id @param {string} checkpoint */
function dryRun(workflow_id, checkpoint) {
  return call("RewindWorkflow", { workflow_id, terms: { checkpoint, dry_run: true } });
}

/** @param {string} workflow_id @param {string} wanted */
export async function rewindTo(workflow_id, wanted) {
  const { cut, workflow } = await dryRun(workflow_id, wanted);
  const checkpoint = String(cut.checkpoint.number);
  const title = ["Rewind ", name(workflow_id), ` to checkpoint ${checkpoint}, `, name(cut.checkpoint.name)];
  if (cut.obstacle !== "OBSTACLE_UNSPECIFIED" && cut.obstacle !== "OBSTACLE_EFFECTS") {
    show(title, h("p", { class: "callout warn" }, "It cannot be rewound now: ", cut.message), null);
    return;
  }
  // An effect that an earlier rewind kept stays kept unless it is named.
  const unlisted = cut.effect_count - cut.effects.length;
  confirm({
    title,
    verb: "Rewind",
    danger: true,
    body: [
      summary(cut),
      cut.effect_count > 0 &&
        h(
          "p",
          { class: "callout warn" },
          "A rewind undoes no effect. One that you keep answers the same call again. " +
            "One that you redo happens a second time, under a new key, if the agent asks for it.",
        ),
      cut.effects.map(({ step, kept_before }, i) =>
        effectChoice(`effect-${i}`, [
          name(step.step_id),
          h("small", {}, word(step.kind), ", ", word(step.state), kept_before && ", kept by an earlier rewind"),
        ]),
      ),
      unlisted > 0 && effectChoice("others", `The other ${count(unlisted, "effect")}`),
      noteField("What went wrong, for the next try to read", "note"),
    ],
    async act(fields, request_id) {
      const chosen = (/** @type {string} */ verb) =>
        cut.effects.filter((_, i) => fields[`effect-${i}`] === verb).map(({ step }) => step.step_id);
      const effects = {
        keep: chosen("keep"),
        redo: chosen("redo"),
        others: fields.others && `EFFECT_CHOICE_${fields.others.toUpperCase()}`,
      };
      const fingerprint = (/** @type {Api.Cut} */ c) => JSON.stringify([c.step_count, c.effect_count, c.effects, c.checkpoint]);
      const again = await dryRun(workflow_id, checkpoint);
      if (fingerprint(again.cut) !== fingerprint(cut)) {
        throw new Error("The workflow has changed since this dry run. Close it, and look again.");
      }
      await call("RewindWorkflow", { workflow_id, terms: { checkpoint, effects, note: fields.note, request_id }, seen: seenAs(workflow) });
      return ["Rewound ", name(workflow_id), ` to checkpoint ${checkpoint}`];
    },
  });
}

/** @param {Api.Cut} cut */
function summary(cut) {
  return [
    h("p", {}, "Nothing has changed yet. This rewind, which cannot be taken back, would:"),
    h(
      "ul",
      {},
      h("li", {}, `set aside ${count(cut.step_count, "step")}, which you can still read`),
      cut.signal_count > 0 && h("li", {}, `return ${count(cut.signal_count, "signal")} to the queue`),
      cut.checkpoint.snapshots.map((s) => h("li", {}, "have its agent restore ", name(s.environment))),
      cut.environments_left.map((left) => h("li", {}, "leave ", name(left), " as it is, since this checkpoint has no snapshot of it")),
    ),
  ];
}

/** @param {string} key @param {Content} label */
function effectChoice(key, label) {
  return h(
    "div",
    { class: "effect", role: "radiogroup", "aria-labelledby": key },
    h("span", { id: key }, label),
    choice(key, "keep", "Keep"),
    choice(key, "redo", "Redo"),
  );
}
