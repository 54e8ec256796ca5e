- name: the code sees parallel steps end in the recorded order
  pairs: true
  needs: event loop
  workflow:
    - ends: [{name: slow}, {name: fast}, {name: middling}]
      want: [fast, middling, slow]
      branches:
        - [{rpc: GetStep, step_id: middling, until: {step: {state: STEP_STATE_SUCCEEDED}}}]
        - [{meet: begun, count: 2}, {fail: {code: refused, message: no}}]
        - [{meet: begun, count: 2}, {rpc: GetStep, step_id: fast, until: {step: {state: STEP_STATE_FAILED}}}]

- name: calls that share a name are matched by input, in any order
  pairs: true
  script:
    - execute: $id
      error: {code: stop}
      body:
        - all: [{name: fetch, input: a}, {name: fetch, input: b}]
          branches: [[{meet: both, count: 2}, {return: A}], [{meet: both, count: 2}, {return: B}]]
          want: [A, B]
        - {fail: {code: stop, message: stop}}
    - execute: $id
      agent: second
      resume_failed: true
      body:
        - all: [{name: fetch, input: c}, {name: fetch, input: b}, {name: fetch, input: a}]
          branches: [[{return: C}], [{return: again}], [{return: again}]]
          want: [C, B, A]
    - {step: "fetch#3", like: {result: {json: C}}}

- name: calls that nothing tells apart halt, even if the code swallows the error
  script:
    - execute: $id
      error: {kind: mismatch}
      body:
        - {run: mail, at_most_once: true, returns: 1}
        - {run: mail, at_most_once: true, error: {kind: mismatch}}
        - {return: done}
    - {ran: [mail]}
    - {rpc: GetWorkflow, like: {workflow: {state: WORKFLOW_STATE_PARKED}}}

- name: what the workflow's own timeout cut off stays cut off, and replays at once
  pairs: true
  needs: cancellation
  workflow:
    - {receive: reply, within: 0.05, when: {pass: 1}, error: {kind: timeout}}
    - {receive: reply, within: 86400, when: {pass: 2}, error: {kind: timeout}}
    - {signal: reply, workflow_id: $id, value: late, dedup_id: once}
    - {run: slow, within: 0.05, when: {pass: 1}, body: [{receive: never}], error: {kind: timeout}}
    - {run: slow, within: 86400, when: {pass: 2}, error: {kind: timeout}}
    - {run: quick, within: 86400, when: {pass: 1}, returns: 1}
    - {run: quick, within: 0, when: {pass: 2}, returns: 1}
    - {receive: reply, want: late}
    - {fail: {code: stop, message: stop}, when: {pass: 1}}
  script:
    - {execute: $id, error: {code: stop}}
    - {rpc: ResumeWorkflow, keep_failures: true}
    - {execute: $id, agent: second}
    - {step: slow, like: {error: {code: timeout, cut_off: true}}}

- name: a day-long timeout round a wait fires although the workflow is unloaded
  needs: cancellation
  script:
    - serve: $id
      idle_time: 0.01
      workflow: [{receive: never, within: 86400, error: {kind: timeout}}, {run: fallback, at_most_once: true, returns: 1}, {return: done}]
      body:
        - {start: $id, workflow_name: $id}
        - {waiting: never}
        - {rpc: GetWorkflow, until: {workflow: {owner: ""}}}
        - {skip: 24h}
        - {await: $id, want: done}
    - {ran: [fallback]}

- name: a renamed effect parks until an operator says that it is the same
  pairs: true
  script:
    - {execute: $id, body: [{run: charge, at_most_once: true, input: 100, returns: ch_1}, {fail: {message: stop}}], error: {kind: workflow}}
    - execute: $id
      agent: second
      resume_failed: true
      body: [{run: charge-card, at_most_once: true, input: 100}]
      error: {kind: mismatch}
    - {rpc: GetWorkflow, like: {workflow: {park: {step_id: charge-card, unreached_step_id: charge}}}}
    - {rpc: ResolveStep, step_id: charge-card, renamed_from: charge}
    - {execute: $id, agent: second, body: [{run: charge-card, at_most_once: true, input: 100, want: ch_1}]}
    - {ran: [charge]}

- name: code declares what it has renamed and removed, or it does not complete
  script:
    - execute: $id
      error: {kind: workflow}
      body:
        - {run: charge-7, at_most_once: true, returns: ch_1}
        - {run: mail, at_most_once: true, returns: sent}
        - {fail: {message: stop}}
    - execute: $id
      resume_failed: true
      renamed: {"charge-*": "billing/pay-*"}
      body: [{scope: billing, body: [{run: pay-7, at_most_once: true, want: ch_1}]}]
      error: {kind: mismatch, message: {$contains: '"mail"'}}
    - {execute: $id, renamed: {"charge-*": "billing/pay-*"}, removed: [mail], body: [{scope: billing, body: [{run: pay-7, at_most_once: true, want: ch_1}]}]}
    - {ran: [charge-7, mail]}

- name: a loop may visit its items in another order
  pairs: true
  script:
    - {execute: $id, body: [{run: pay-ann, at_most_once: true, input: ann, returns: 1}, {fail: {message: stop}}], error: {kind: workflow}}
    - execute: $id
      agent: second
      resume_failed: true
      body: [{run: pay-bob, at_most_once: true, input: bob, returns: 2}, {run: pay-ann, at_most_once: true, input: ann, want: 1}]
    - {ran: [pay-ann, pay-bob]}

- name: a mismatch names the field that differs
  pairs: true
  script:
    - execute: $id
      body: [{run: llm, input: {é: 1.0, messages: [{role: user}, {role: tool, n: 9007199254740993}], tools: [a]}}, {fail: {message: stop}}]
      error: {kind: workflow}
    - execute: $id
      agent: second
      resume_failed: true
      body: [{run: llm, input: {é: 1, messages: [{role: user}, {role: system, n: 9007199254740993}], tools: [a, b]}}]
      error: {kind: mismatch, message: {$contains: 'in its input, "messages[1].role" differs, "tools[1]" is new;'}}
