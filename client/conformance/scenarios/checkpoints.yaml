- name: a checkpoint is saved and audited once
  pairs: true
  workflow:
    - {plan: load the rows, checkpoint: loaded, evidence: [count]}
    - {checkpoint: begun, state: null, want: {number: 1, notes: []}}
    - checkpoint: loaded
      state: {rows: 9007199254740993}
      audit: [{saw: {argument: {rows: 9007199254740993}}}, {return: {passed: true, evidence: {count: "60"}}}]
      want: {number: 2, notes: []}
    - {checkpoints: null, want: [{number: 2, name: loaded, trust: verified}, {number: 1, name: begun, trust: captured}]}
  ran: ["loaded/#audit"]
  journal:
    - {rpc: ListCheckpoints, like: {checkpoints: [{state: CHECKPOINT_STATE_VERIFIED, required: true, evidence: {count: "60"}}, {required: false}]}}

- name: a rejected checkpoint parks the next step
  script:
    - execute: $id
      error: {kind: parked}
      body:
        - {checkpoint: c, state: 1, audit: [{return: {passed: false, reason: rows are missing}}], error: {kind: step, code: rejected, message: rows are missing}}
        - {run: next}
    - {ran: ["c/#audit"]}
    - {rpc: GetWorkflow, like: {workflow: {park: {reason: PARK_REASON_UNVERIFIED}}}}

- name: a loop resumes at its newest turn
  pairs: true
  script:
    - execute: $id
      error: {kind: workflow, code: stop}
      body:
        - loop: l
          state: {n: 0}
          error: {}
          raise: true
          body:
            - {run: llm, returns: a}
            - {return: {state: {n: 9007199254740993}}, when: {argument: {n: 0}}}
            - {fail: {code: stop, message: midway}}
    - execute: $id
      agent: second
      resume_failed: true
      body:
        - loop: l
          state: {n: 0}
          want: end
          body:
            - {saw: {argument: {n: 9007199254740993}}}
            - {run: llm, want: a}
            - {run: tool, returns: b}
            - {return: {state: end, done: true}}
    - {ran: [l/1/llm, l/2/llm, l/2/tool]}
    - {rpc: ListCheckpoints, like: {checkpoints: [{step_id: l/2, turn: {loop_id: l, last: true}}, {step_id: l/1}, {step_id: l/0}]}}

- name: a rewind asks about effects, and a kept one answers the same call
  workflow:
    - {run: before, returns: 1}
    - {checkpoint: c, state: 0, when: {pass: 1}, want: {number: 1, notes: []}}
    - {checkpoint: c, state: 0, when: {pass: 2}, want: {number: 1, notes: [wrong turn]}}
    - {run: think, returns: 2}
    - {run: mail, at_most_once: true, input: bob, when: {pass: 2}, returns: to bob}
    - {run: mail, at_most_once: true, input: ann, returns: to ann}
    - {run: post, at_most_once: true, input: x, returns: posted}
    - {rewind: c, note: again, max_rewinds: 1, keep: ["mail", "mail#2", post], when: {pass: 2}, error: {kind: step, code: rewind_limit}}
    - {return: done, when: {pass: 2}}
    - {rewind: c, note: wrong turn, keep: [mail], error: {kind: step, step: rewind, code: effects, details: [post]}}
    - {rewind: c, note: wrong turn, keep: [mail], redo: [post], error: {kind: rewound}}
    - {run: too late, error: {kind: rewound}}
    - {return: swallowed}
  script:
    - {execute: $id, want: done}
    - {ran: [before, think, mail, post, think, mail, post]}
    - {step: mail, like: {result: {json: to bob}}}
    - {rpc: GetWorkflow, like: {workflow: {generation: 1, kept_effects: 0, crashes: 0}}}

- name: a failed audit takes a loop and its directory back, with a note
  script:
    - {write: kept, text: first}
    - execute: $id
      want: done
      body:
        - loop: l
          when: {pass: 1}
          state: 0
          workspace: $dir
          audit: [{return: {passed: false, reason: tests fail}}]
          body:
            - {run: edit, body: [{write: kept, text: broken}, {write: added, text: junk}]}
            - {return: {state: 1}}
          error: {kind: step, code: rejected}
        - {rewind: "@trusted", note: tests fail, when: {pass: 1}}
        - loop: l
          state: 0
          workspace: $dir
          audit: [{return: {passed: true}}]
          body:
            - {saw: {argument: 0, notes: [tests fail]}}
            - {file: kept, want: first}
            - {file: added, want: null}
            - {run: edit, body: [{write: kept, text: mended}]}
            - {return: {state: 1, done: true}}
        - {return: done}
    - {ran: [l/1/edit, "l/1/#audit", l/1/edit, "l/1/#audit"]}
    - {file: kept, want: mended}

- name: a rewind by an operator stops the execution and runs the function again
  workflow:
    - {checkpoint: c, state: 0}
    - {run: think, returns: 1}
    - {receive: never, when: {pass: 1}, meanwhile: [{waiting: never}, {rpc: RewindWorkflow, terms: {checkpoint: c}}]}
    - {return: done}
  script:
    - {execute: $id, want: done}
    - {ran: [think, think]}

- name: a missing directory is noticed although its snapshot is in a turn that the resume skips
  script:
    - {write: notes, text: first}
    - execute: $id
      error: {kind: workflow, code: stop}
      body:
        - loop: l
          state: 0
          error: {}
          raise: true
          body:
            - {checkpoint: files, state: 0, workspace: $dir, when: {argument: 0}}
            - {return: {state: 1}, when: {argument: 0}}
            - {fail: {code: stop, message: midway}}
    - {write: notes, text: null}
    - execute: $id
      resume_failed: true
      error: {kind: parked, message: {$contains: is missing or empty}}
      body:
        - {loop: l, state: 0, body: [{return: {state: 2, done: true}}]}
    - {rpc: GetWorkflow, like: {workflow: {park: {reason: PARK_REASON_ENVIRONMENT, step_id: l/1/files}}}}
    - {rpc: ResumeWorkflow}
    - execute: $id
      body:
        - {loop: l, state: 0, want: 2, body: [{return: {state: 2, done: true}}]}
