- name: a swallowed mismatch stops every later step, and is not the workflow's error
  script:
    - {execute: $id, body: [{run: a, input: 1, returns: 1}, {run: b, returns: 2}, {fail: {message: stop}}], error: {kind: workflow}}
    - execute: $id
      resume_failed: true
      error: {kind: mismatch}
      body:
        - {run: a, input: 2, error: {kind: mismatch}}
        - {run: b, error: {kind: mismatch}}
        - {run: c, error: {kind: mismatch}}
        - {fail: {message: something else}}
    - {ran: [a, b]}
    - {rpc: GetWorkflow, like: {workflow: {state: WORKFLOW_STATE_PARKED}, error: null}}

- name: a pause parks the workflow at its next step
  workflow:
    - {run: a, want: 1, body: [{rpc: PauseWorkflow}, {return: 1}]}
    - {run: b, returns: 2}
  script:
    - {execute: $id, error: {kind: parked}}
    - {execute: $id, error: {kind: parked}}
    - {ran: [a]}
    - {rpc: ResumeWorkflow}
    - {execute: $id}
    - {ran: [b]}

- name: a cancel ends a wait, and is final
  workflow:
    - {receive: never}
    - {run: later}
  script:
    - execute: $id
      meanwhile: [{waiting: never}, {rpc: CancelWorkflow, reason: not wanted}]
      error: {kind: canceled}
    - {execute: $id, error: {kind: canceled, message: {$contains: not wanted}}}
    - {ran: []}

- name: a spent budget parks the workflow until it is raised
  workflow:
    - {run: a, want: 1, body: [{spend: usd, amount: 0.75}, {return: 1}]}
    - {run: b, error: {code: no}, body: [{spend: usd, amount: 0.5}, {fail: {code: no, message: it still cost}}]}
    - {run: c, returns: 3}
  script:
    - {execute: $id, budgets: {usd: 1}, error: {kind: parked}}
    - {ran: [a, b]}
    - {rpc: GetWorkflow, like: {workflow: {park: {reason: PARK_REASON_BUDGET}, spent: {usd: 1.25}, budgets: {usd: 1}}}}
    - {rpc: SetBudget, unit: usd, limit: 2}
    - {execute: $id, budgets: {usd: 1}}
    - {ran: [c]}
    - {rpc: GetWorkflow, like: {workflow: {spent: {usd: 1.25}}}}
