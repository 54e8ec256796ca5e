- name: a sleep ends by the sidecar's clock
  workflow:
    - {sleep: nap, seconds: 3600, meanwhile: [{waiting: nap}, {skip: 59m}, {step: nap, like: {state: STEP_STATE_WAITING}}, {skip: 1m}]}
  journal:
    - {step: nap, like: {kind: STEP_KIND_SLEEP, state: STEP_STATE_SUCCEEDED, input_hash: ""}}

- name: signals come in order and once, and a timeout is recorded
  pairs: true
  workflow:
    - {receive: mail, timeout: 3600, meanwhile: [{waiting: mail}, {skip: 1h}], error: {kind: step, step: mail, code: timeout}}
    - receive: mail
      want: {n: 9007199254740993}
      meanwhile:
        - {waiting: "mail#2"}
        - {signal: mail, workflow_id: $id, value: {n: 9007199254740993}, dedup_id: one, agent: second}
        - {signal: mail, workflow_id: $id, value: a repeat, dedup_id: one}
        - {signal: mail, workflow_id: $id, value: null}
        - {signal: mail, workflow_id: $id, value: null}
    - {receive: mail, want: null}
    - {receive: mail, want: null}
  journal:
    - {step: "mail#2", like: {kind: STEP_KIND_RECEIVE, signal: mail, input_hash: ""}}
    - {rpc: GetWorkflow, like: {workflow: {queued_signals: 0}}}

- name: only a yes passes
  pairs: true
  workflow:
    - request_approval: ship
      action: &hard {"🚀": 1e21, "～": 9007199254740993, to: "<ann>", usd: 1.0}
      meanwhile: [{decide: approve, shown: *hard}]
      want: {by: ann, reason: as agreed}
    - {request_approval: refund, action: 1, meanwhile: [{decide: deny}], error: {kind: step, code: denied}}
    - {request_approval: late, action: 2, expires_in: 3600, meanwhile: [{waiting: late}, {skip: 1h}], error: {kind: step, code: expired}}
    - {run: pay, at_most_once: true, input: 7, approval: {action: *hard}, meanwhile: [{decide: approve, shown: *hard}], returns: paid}
    - {run: wipe, approval: {action: all}, meanwhile: [{decide: deny}], error: {kind: step, code: denied}}
    - {ask: color, question: "which?", meanwhile: [{decide: approve, shown: "which?", answer: [red]}], want: [red]}
    - {run: draft, review: true, body: [{return: rough}], meanwhile: [{decide: approve, shown: rough, answer: polished}], want: polished}
  ran: [pay, draft]

- name: an approval serves only the action that was shown
  script:
    - execute: $id
      body: [{request_approval: pay, action: {usd: 100}, meanwhile: [{decide: approve}]}, {fail: {message: stop}}]
      error: {kind: workflow}
    - execute: $id
      resume_failed: true
      body: [{request_approval: pay, action: {usd: 900}}, {run: charge}]
      error: {kind: mismatch}
    - {ran: []}
